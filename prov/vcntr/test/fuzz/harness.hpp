// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The harnesses. Each reads its input as a script of steps. Few strings of bytes are near to a
// sound packet, so most steps start from one and change it.
#pragma once

#include "../support/raw_peer.hpp"

#include <algorithm>

namespace test {

// It goes on with zeros after its end.
class Input {
public:
    explicit Input(std::span<const uint8_t> bytes) : rest_(bytes) {}

    bool empty() const { return rest_.empty(); }

    Bytes bytes(size_t size)
    {
        const auto taken = rest_.first(std::min(size, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        Bytes result(size);
        std::ranges::copy(taken, result.begin());
        return result;
    }

    template <typename T>
    T take()
    {
        const Bytes taken = bytes(sizeof(T));
        return wire::parse<T>(std::as_bytes(std::span(taken)));
    }

    uint8_t below(unsigned limit) { return take<uint8_t>() % limit; }
    bool rarely() { return below(8) == 7; }

    // Mostly that value, and sometimes any.
    template <typename T>
    T mostly(T usual)
    {
        return rarely() ? take<T>() : usual;
    }

    // Mostly those bytes, and sometimes with a few changed, or another length up to the limit.
    Bytes damaged(Bytes sound, size_t limit)
    {
        while (!sound.empty() && rarely()) {
            const size_t index = take<uint8_t>() % sound.size();
            sound[index] = take<uint8_t>();
        }
        if (rarely())
            sound.resize(take<uint16_t>() % (limit + 1));
        return sound;
    }

private:
    std::span<const uint8_t> rest_;
};

void fuzz_wire(Input input);
void fuzz_handshake(Input input);
void fuzz_address(Input input);

} // namespace test

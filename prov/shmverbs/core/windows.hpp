// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "shmverbs/core/memory.hpp"

#include <unordered_map>

namespace shmverbs {

struct Window : ibv_mw {
    /// As Regions::view(). It must be bound.
    RegionView view(unsigned access) const;

    uint32_t key;         ///< with the tag of its last bind
    Mr *region = nullptr; ///< null unless it is bound
    ibv_mw_bind_info bound{};
    uint32_t qpn = 0; ///< the one QP that reaches a window of type 2
};

/// A context's memory windows. The last byte of a key is a tag that each bind chooses.
class Windows {
public:
    static constexpr uint32_t kCapacity = 0xffff;

    Window *add(Pd &pd, ibv_mw_type type);
    void remove(Window *window);

    /// These return false if the request is to fail.
    static bool bind(const ibv_qp &qp, Window &window, uint32_t key, const ibv_mw_bind_info &info);
    bool invalidate(const ibv_qp &qp, uint32_t key);

    /// The bound window that a request with that key reaches at that QP, or null.
    Window *find(const ibv_qp &qp, uint32_t key) const;

private:
    std::unordered_map<uint32_t, Window *> windows_; ///< by their handles
    uint32_t last_ = 0;
};

} // namespace shmverbs

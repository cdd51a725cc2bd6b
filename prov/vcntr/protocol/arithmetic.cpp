// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <complex>
#include <cstring>
#include <mutex>

namespace vcntr {
namespace {

using Int128 = __int128_t;
using Uint128 = __uint128_t;

template <class T>
constexpr bool kIsInteger =
    std::is_integral_v<T> || std::is_same_v<T, Int128> || std::is_same_v<T, Uint128>;
template <class T>
constexpr bool kIsOrdered = kIsInteger<T> || std::is_floating_point_v<T>;

/// The type to calculate in. Integers wrap round, which C++ promises only of wide unsigned ones.
template <class T>
using Wide =
    std::conditional_t<!kIsInteger<T>, T,
                       std::conditional_t<(sizeof(T) > sizeof(uint64_t)), Uint128, uint64_t>>;

template <class T>
bool swaps(unsigned op, T old, T operand, T compare)
{
    if constexpr (kIsOrdered<T>) {
        switch (op) {
        case FI_MIN:
            return operand < old;
        case FI_MAX:
            return operand > old;
        case FI_CSWAP_LE:
            return compare <= old;
        case FI_CSWAP_LT:
            return compare < old;
        case FI_CSWAP_GE:
            return compare >= old;
        case FI_CSWAP_GT:
            return compare > old;
        default:
            break;
        }
    }
    return op == FI_ATOMIC_WRITE || (op == FI_CSWAP && compare == old) ||
           (op == FI_CSWAP_NE && compare != old);
}

/// The target's new value.
template <class T>
T combine(unsigned op, T old, T operand, T compare)
{
    if constexpr (kIsInteger<T>) {
        switch (op) {
        case FI_BOR:
            return old | operand;
        case FI_BAND:
            return old & operand;
        case FI_BXOR:
            return old ^ operand;
        case FI_MSWAP:
            return (operand & compare) | (old & ~compare);
        default:
            break;
        }
    }
    switch (op) {
    case FI_SUM:
        return static_cast<T>(static_cast<Wide<T>>(old) + static_cast<Wide<T>>(operand));
    case FI_PROD:
        return static_cast<T>(static_cast<Wide<T>>(old) * static_cast<Wide<T>>(operand));
    case FI_LOR:
        return T(old != T{} || operand != T{});
    case FI_LAND:
        return T(old != T{} && operand != T{});
    case FI_LXOR:
        return T((old != T{}) != (operand != T{}));
    default:
        return swaps(op, old, operand, compare) ? operand : old;
    }
}

template <class T>
T load(const std::byte *array, size_t offset)
{
    T value{};
    if (array)
        std::memcpy(&value, array + offset, sizeof(T));
    return value;
}

template <size_t Size>
using Word = std::conditional_t<
    Size == 1, uint8_t,
    std::conditional_t<Size == 2, uint16_t, std::conditional_t<Size == 4, uint32_t, uint64_t>>>;

/// For the elements that the CPU cannot update at a stroke. Domains share it, as they can memory.
constinit std::mutex wide_elements;

/// Updates one element, and returns what it was. One that is only read can be in read-only memory.
template <class T, class Change>
T update(std::byte *target, bool writes, Change change)
{
    if constexpr (sizeof(T) <= sizeof(uint64_t)) {
        using Bits = Word<sizeof(T)>;
        if (reinterpret_cast<uintptr_t>(target) % sizeof(T) == 0) {
            const std::atomic_ref word(*reinterpret_cast<Bits *>(target));
            Bits old = word.load();
            while (writes && !word.compare_exchange_weak(
                                 old, std::bit_cast<Bits>(change(std::bit_cast<T>(old))))) {
            }
            return std::bit_cast<T>(old);
        }
    }
    const std::lock_guard guard(wide_elements);
    const T old = load<T>(target, 0);
    if (writes) {
        const T next = change(old);
        std::memcpy(target, &next, sizeof(T));
    }
    return old;
}

template <class T>
void apply_to(unsigned op, std::byte *target, const std::byte *operand, const std::byte *compare,
              std::byte *result, size_t size)
{
    for (size_t offset = 0; offset < size; offset += sizeof(T)) {
        const T old = update<T>(target + offset, op != FI_ATOMIC_READ, [&](T value) {
            return combine(op, value, load<T>(operand, offset), load<T>(compare, offset));
        });
        if (result)
            std::memcpy(result + offset, &old, sizeof(T));
    }
}

/// `Op` is the operation if that is known in advance. Blocks of a fixed size get vector
/// instructions.
template <class T, auto... Op>
void reduce_by(unsigned op, std::byte *__restrict target, const std::byte *__restrict operand,
               size_t size)
{
    constexpr size_t kBlock = 128;
    ((op = Op), ...);
    const auto one = [&](size_t offset) {
        T old, other;
        std::memcpy(&old, target + offset, sizeof(T));
        std::memcpy(&other, operand + offset, sizeof(T));
        const T next = combine(op, old, other, T{});
        std::memcpy(target + offset, &next, sizeof(T));
    };
    size_t start = 0;
    for (; sizeof...(Op) > 0 && start + kBlock <= size; start += kBlock)
        for (size_t offset = 0; offset < kBlock; offset += sizeof(T))
            one(start + offset);
    for (; start < size; start += sizeof(T))
        one(start);
}

template <class T>
[[gnu::flatten]] void reduce_to(unsigned op, std::byte *target, const std::byte *operand,
                                size_t size)
{
    if constexpr (kIsOrdered<T> && sizeof(T) <= sizeof(uint64_t)) {
        if (op == FI_SUM)
            return reduce_by<T, FI_SUM>(op, target, operand, size);
        if (op == FI_MIN)
            return reduce_by<T, FI_MIN>(op, target, operand, size);
        if (op == FI_MAX)
            return reduce_by<T, FI_MAX>(op, target, operand, size);
    }
    reduce_by<T>(op, target, operand, size);
}

struct Datatype {
    size_t size;
    bool integer;
    bool ordered;
    decltype(&apply_to<int>) apply;
    decltype(&reduce_to<int>) reduce;
};

template <class... T>
constexpr std::array<Datatype, sizeof...(T)> describe()
{
    return {Datatype{sizeof(T), kIsInteger<T>, kIsOrdered<T>, apply_to<T>, reduce_to<T>}...};
}

/// In the order of fi_datatype.
constexpr auto kDatatypes =
    describe<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t, float,
             double, std::complex<float>, std::complex<double>, long double,
             std::complex<long double>, Int128, Uint128>();
static_assert(kDatatypes.size() == FI_UINT128 + 1);
static_assert(std::ranges::all_of(kDatatypes, std::has_single_bit<size_t>, &Datatype::size));

} // namespace

size_t Atomic::element_size() const
{
    const bool in_family = family == Family::base ? op <= FI_ATOMIC_WRITE && changes_target()
                           : family == Family::fetching
                               ? op <= FI_ATOMIC_WRITE
                               : compares() && op >= FI_CSWAP && op <= FI_MSWAP;
    if (!in_family || datatype >= kDatatypes.size())
        return 0;

    const Datatype &type = kDatatypes[datatype];
    const bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
    const bool orders = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);
    return (bitwise && !type.integer) || (orders && !type.ordered) ? 0 : type.size;
}

void Atomic::apply(std::byte *target, const std::byte *operand, const std::byte *compare,
                   std::byte *result, size_t size) const
{
    kDatatypes[datatype].apply(op, target, operand, compare, result, size);
}

void Atomic::reduce(std::byte *target, const std::byte *operand, size_t size) const
{
    kDatatypes[datatype].reduce(op, target, operand, size);
}

} // namespace vcntr

// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The kernels of the tests and the example, compiled for the CPU.
#include "stand_in.hpp"

#include <atomic>
#include <cstring>
#include <utility>

// As much of CUDA C++ as they need.
// NOLINTBEGIN(bugprone-reserved-identifier)
#define __CUDACC__
#define __global__
#define __device__
#define __threadfence_system() std::atomic_thread_fence(std::memory_order_seq_cst)
// NOLINTEND(bugprone-reserved-identifier)
#define atomicAdd(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELAXED)

namespace {

struct Dimension {
    unsigned x;
};
constexpr Dimension threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};

} // namespace

#include "../../../../fabtests/examples/ring.cu"
#include "relay.cu"

namespace stand_in {
namespace {

template <typename T>
T translated(T value)
{
    if constexpr (std::is_pointer_v<T>) {
        value = static_cast<T>(reach(reinterpret_cast<CUdeviceptr>(value)));
        if (value == nullptr)
            die("a kernel has been given an address that the GPU does not map");
    } else if constexpr (std::is_same_v<T, fi_vcntr_gpu_cntr>) {
        value = {translated(value.value), translated(value.errors), translated(value.bell)};
    }
    return value;
}

template <typename... Types>
std::function<void()> bind(void (*kernel)(Types...), void **parameters)
{
    return [&]<size_t... Index>(std::index_sequence<Index...>)
    {
        return std::bind_front(kernel, translated(*static_cast<Types *>(parameters[Index]))...);
    }
    (std::index_sequence_for<Types...>());
}

} // namespace

Kernel find_kernel(const char *name)
{
    if (std::strcmp(name, "accumulate") == 0)
        return [](void **parameters) { return stand_in::bind(accumulate, parameters); };
    if (std::strcmp(name, "relay") == 0)
        return [](void **parameters) { return stand_in::bind(relay, parameters); };
    return nullptr;
}

} // namespace stand_in

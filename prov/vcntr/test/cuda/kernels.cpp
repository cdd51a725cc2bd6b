// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The kernels of the tests and the examples, compiled for the CPU.
#include "stand_in.hpp"

#include <atomic>
#include <chrono>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>

// As much of CUDA C++ as they need. It has no atomic of less than system scope, which would not be
// atomic in host memory.
// NOLINTBEGIN(bugprone-reserved-identifier)
#define __CUDACC__
#define __global__
#define __device__
#define __threadfence_system() std::atomic_thread_fence(std::memory_order_seq_cst)
#define __syncthreads() std::atomic_thread_fence(std::memory_order_acq_rel)
#define __syncwarp() std::atomic_thread_fence(std::memory_order_acquire)
// NOLINTEND(bugprone-reserved-identifier)
#define atomicAdd_system(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELAXED)
#define FI_VCNTR_XPU_NANOSECONDS() std::chrono::steady_clock::now().time_since_epoch().count()

namespace {

struct Dimension {
    unsigned x, y, z;
};
constexpr Dimension threadIdx{}, blockIdx{}, blockDim{1, 1, 1}, gridDim{1, 1, 1};
constexpr unsigned warpSize = 32;

} // namespace

#include "../../../../fabtests/examples/kernels.cu"
#include "relay.cu"

namespace stand_in {
namespace {

// An address that a kernel only passes on, and does not follow, has to be given as a number.
template <typename T>
T translated(T value)
{
    if constexpr (std::is_pointer_v<T>)
        value = static_cast<T>(reach_in_kernel(value));
    else if constexpr (std::is_same_v<T, fi_vcntr_gpu_cntr>)
        value = {translated(value.value), translated(value.errors), translated(value.bell)};
    else if constexpr (std::is_same_v<T, fid_vcntr_xpu_cntr>)
        value.words = translated(value.words);
    return value;
}

template <typename... Types>
std::function<void()> bind(void (*kernel)(Types...), void **parameters)
{
    const auto values = [&]<size_t... Index>(std::index_sequence<Index...>)
    {
        return std::tuple(*static_cast<Types *>(parameters[Index])...);
    }
    (std::index_sequence_for<Types...>());
    return [kernel, values] {
        std::apply([&](Types... each) { kernel(translated(each)...); }, values);
    };
}

template <auto Function>
std::function<void()> launch(void **parameters)
{
    return stand_in::bind(Function, parameters);
}

} // namespace

Kernel find_kernel(const char *name)
{
    static const std::map<std::string_view, Kernel> kernels{
        {"accumulate", launch<accumulate>}, {"fill", launch<fill>},
        {"verify", launch<verify>},         {"relay", launch<relay>},
        {"take_turns", launch<take_turns>}, {"write_all", launch<write_all>}};
    const auto found = kernels.find(name);
    return found != kernels.end() ? found->second : nullptr;
}

} // namespace stand_in

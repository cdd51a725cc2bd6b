// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The stand-in's streams.
#include "stand_in.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <set>
#include <thread>

struct CUstream_st {
public:
    ~CUstream_st()
    {
        enqueue(nullptr);
        thread_.join();
    }

    CUresult enqueue(std::function<void()> step)
    {
        const std::lock_guard lock(mutex_);
        steps_.push_back(std::move(step));
        changed_.notify_all();
        return CUDA_SUCCESS;
    }

    CUresult finish(bool block)
    {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return !block || steps_.empty(); });
        return steps_.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    }

private:
    void run()
    {
        std::unique_lock lock(mutex_);
        while (true) {
            changed_.wait(lock, [&] { return !steps_.empty(); });
            const std::function<void()> &step = steps_.front();
            if (!step)
                return;
            lock.unlock();
            step();
            lock.lock();
            steps_.pop_front();
            if (steps_.empty())
                changed_.notify_all();
        }
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> steps_;
    std::thread thread_{[this] { run(); }};
};

namespace stand_in {
namespace {

std::mutex streams_mutex;
std::set<CUstream> streams;

bool all_idle()
{
    const std::lock_guard lock(streams_mutex);
    return std::ranges::all_of(streams,
                               [](CUstream one) { return one->finish(false) == CUDA_SUCCESS; });
}

// The stream that a handle stands for. Null if there is none.
CUstream resolved(CUstream stream)
{
    static std::array<CUstream, 2> defaults{};
    if (stream != nullptr || !has("two_gpus"))
        return stream;
    const std::lock_guard lock(streams_mutex);
    CUstream &own = defaults.at(current_device());
    if (own == nullptr)
        streams.insert(own = new CUstream_st);
    return own;
}

// Null if a stream operation cannot have that word.
uint64_t *word_for(CUstream stream, CUdeviceptr address)
{
    if (stream == nullptr || address % 8 != 0 || has("no_stream_ops"))
        return nullptr;
    return static_cast<uint64_t *>(reach(address, 8));
}

CUresult wait_for_word(CUstream stream, CUdeviceptr address, uint64_t value, unsigned flags)
{
    stream = resolved(stream);
    uint64_t *word = word_for(stream, address);
    const bool flush = (flags & CU_STREAM_WAIT_VALUE_FLUSH) != 0;
    if (word == nullptr || (flags & ~CU_STREAM_WAIT_VALUE_FLUSH) != 0 || (flush && !has("flushes")))
        return CUDA_ERROR_INVALID_VALUE;
    if (has("unordered") && !flush)
        die("a wait without a flush can let the stream read stale data");
    return stream->enqueue([word, value] {
        for (unsigned looks = 0; static_cast<int64_t>(std::atomic_ref(*word).load() - value) < 0;) {
            if (++looks < 1000)
                std::this_thread::yield();
            else
                std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    });
}

CUresult write_word(CUstream stream, CUdeviceptr address, uint64_t value, unsigned flags)
{
    stream = resolved(stream);
    uint64_t *word = word_for(stream, address);
    if (word == nullptr || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    return stream->enqueue([word, value] { std::atomic_ref(*word).store(value); });
}

} // namespace

void await_streams()
{
    for (int waited_ms = 0; !all_idle(); waited_ms++) {
        if (waited_ms == 10000)
            die("a call waits for all streams, and one of them is stuck");
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

void add_stream_calls(cuda_calls &calls)
{
    calls.cuStreamCreate = [](CUstream *stream, unsigned) {
        *stream = new CUstream_st;
        const std::lock_guard lock(streams_mutex);
        streams.insert(*stream);
        return CUDA_SUCCESS;
    };
    calls.cuStreamDestroy = [](CUstream stream) {
        const std::unique_ptr<CUstream_st> deleted_last(stream);
        const std::lock_guard lock(streams_mutex);
        streams.erase(stream);
        return CUDA_SUCCESS;
    };
    calls.cuStreamIsCapturing = [](CUstream, CUstreamCaptureStatus_enum *status) {
        *status =
            has("capturing") ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
        return CUDA_SUCCESS;
    };
    calls.cuStreamQuery = [](CUstream stream) { return resolved(stream)->finish(false); };
    calls.cuStreamSynchronize = [](CUstream stream) { return resolved(stream)->finish(true); };
    calls.cuStreamWaitValue64 = wait_for_word;
    calls.cuStreamWriteValue64 = write_word;

    // Every module has all the kernels that are built in, and a kernel runs as one thread.
    calls.cuModuleLoad = [](CUmodule *module, const char *) {
        await_streams();
        *module = nullptr;
        return CUDA_SUCCESS;
    };
    calls.cuModuleGetFunction = [](CUfunction *function, CUmodule, const char *name) {
        *function = reinterpret_cast<CUfunction>(find_kernel(name));
        return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
    };
    calls.cuLaunchKernel = [](CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                              unsigned, unsigned, CUstream stream, void **parameters, void **) {
        return stream->enqueue(reinterpret_cast<Kernel>(function)(parameters));
    };
}

} // namespace stand_in

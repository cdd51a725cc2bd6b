// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The stand-in's streams and graphs.
#include "stand_in.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <set>
#include <thread>
#include <vector>

// Its steps keep the operands that they were captured with.
struct CUgraph_st {
    std::vector<std::function<void()>> steps;
};

struct CUgraphExec_st {
    std::shared_ptr<const CUgraph_st> graph;
};

struct CUstream_st {
public:
    ~CUstream_st()
    {
        graph.reset();
        enqueue(nullptr);
        thread_.join();
    }

    CUresult enqueue(std::function<void()> step)
    {
        if (graph) {
            graph->steps.push_back(std::move(step));
            return CUDA_SUCCESS;
        }
        const std::lock_guard lock(mutex_);
        steps_.push_back(std::move(step));
        changed_.notify_all();
        return CUDA_SUCCESS;
    }

    CUresult finish(bool block)
    {
        if (graph)
            return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return !block || steps_.empty(); });
        return steps_.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    }

    const CUdevice device = stand_in::current_device();
    std::unique_ptr<CUgraph_st> graph; // that is being captured

private:
    void run()
    {
        stand_in::running_on = device;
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

thread_local CUdevice running_on = 0;

namespace {

std::mutex streams_mutex;
std::set<CUstream> streams;
std::atomic<int> captures = 0;

bool all_idle()
{
    const std::lock_guard lock(streams_mutex);
    return std::ranges::all_of(streams,
                               [](CUstream one) { return one->finish(false) == CUDA_SUCCESS; });
}

// The stream that a handle stands for.
CUstream resolved(CUstream stream)
{
    static std::array<CUstream, 2> defaults{};
    if (stream != nullptr)
        return stream;
    const std::lock_guard lock(streams_mutex);
    CUstream &own = defaults.at(current_device());
    if (own == nullptr)
        streams.insert(own = new CUstream_st);
    return own;
}

// Null if a stream operation cannot have that word.
template <typename Word>
Word *word_for(CUstream stream, CUdeviceptr address, unsigned flags)
{
    if (address % sizeof(Word) != 0 || flags != 0 || has("no_stream_ops"))
        return nullptr;
    return static_cast<Word *>(reach(stream->device, address, sizeof(Word)));
}

CUresult wait_for_word(CUstream stream, CUdeviceptr address, uint64_t value, unsigned flags)
{
    stream = resolved(stream);
    auto *word = word_for<uint64_t>(stream, address, flags);
    if (word == nullptr)
        return CUDA_ERROR_INVALID_VALUE;
    return stream->enqueue([word, value] {
        for (unsigned looks = 0; static_cast<int64_t>(std::atomic_ref(*word).load() - value) < 0;) {
            if (++looks < 1000)
                std::this_thread::yield();
            else
                std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    });
}

template <typename Word>
CUresult write_word(CUstream stream, CUdeviceptr address, Word value, unsigned flags)
{
    stream = resolved(stream);
    auto *word = word_for<Word>(stream, address, flags);
    if (word == nullptr)
        return CUDA_ERROR_INVALID_VALUE;
    return stream->enqueue([word, value] { std::atomic_ref(*word).store(value); });
}

void add_graph_calls(cuda_calls &calls)
{
    calls.cuStreamBeginCapture = [](CUstream stream, CUstreamCaptureMode_enum) {
        if (stream == nullptr)
            return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        if (stream->graph)
            return CUDA_ERROR_ILLEGAL_STATE;
        stream->graph = std::make_unique<CUgraph_st>();
        captures++;
        return CUDA_SUCCESS;
    };
    calls.cuStreamEndCapture = [](CUstream stream, CUgraph *graph) {
        if (stream == nullptr || !stream->graph)
            return CUDA_ERROR_ILLEGAL_STATE;
        *graph = stream->graph.release();
        captures--;
        return CUDA_SUCCESS;
    };
    calls.cuStreamIsCapturing = [](CUstream stream, CUstreamCaptureStatus_enum *status) {
        *status = stream != nullptr && stream->graph ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                     : CU_STREAM_CAPTURE_STATUS_NONE;
        return CUDA_SUCCESS;
    };
    calls.cuGraphInstantiateWithFlags = [](CUgraphExec *made, CUgraph graph, unsigned long long) {
        *made = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
        return CUDA_SUCCESS;
    };
    calls.cuGraphLaunch = [](CUgraphExec launched, CUstream stream) {
        return resolved(stream)->enqueue([graph = launched->graph] {
            for (const std::function<void()> &step : graph->steps)
                step();
        });
    };
    calls.cuGraphDestroy = [](CUgraph graph) { return delete graph, CUDA_SUCCESS; };
    calls.cuGraphExecDestroy = [](CUgraphExec graph) { return delete graph, CUDA_SUCCESS; };
}

} // namespace

bool any_capture()
{
    return captures > 0;
}

CUresult await_streams()
{
    if (any_capture())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    for (int waited_ms = 0; !all_idle(); waited_ms++) {
        if (waited_ms == 10000)
            die("a call waits for all streams, and one of them is stuck");
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return CUDA_SUCCESS;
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
    calls.cuStreamQuery = [](CUstream stream) { return resolved(stream)->finish(false); };
    calls.cuStreamSynchronize = [](CUstream stream) { return resolved(stream)->finish(true); };
    calls.cuStreamWaitValue64 = wait_for_word;
    calls.cuStreamWriteValue32 = write_word<uint32_t>;
    calls.cuStreamWriteValue64 = write_word<uint64_t>;
    add_graph_calls(calls);

    // Every module has all the kernels that are built in, and a kernel runs as one thread.
    calls.cuModuleLoad = [](CUmodule *module, const char *) {
        *module = nullptr;
        return await_streams();
    };
    calls.cuModuleGetFunction = [](CUfunction *function, CUmodule, const char *name) {
        *function = reinterpret_cast<CUfunction>(find_kernel(name));
        return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
    };
    calls.cuLaunchKernel = [](CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                              unsigned, unsigned, CUstream stream, void **parameters, void **) {
        return resolved(stream)->enqueue(reinterpret_cast<Kernel>(function)(parameters));
    };
}

} // namespace stand_in

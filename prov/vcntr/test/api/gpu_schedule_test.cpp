// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Schedules that streams, graphs and kernels run.
#include "support/fixture.hpp"
#include "support/gpu.hpp"
#include "support/schedule.hpp"

using namespace test;

namespace {

enum : uint32_t { credit = 1, arrived, used };
constexpr uint32_t task = 1;

// A host sends a word in each round. The GPU's task uses it, and then the word goes back.
struct Echo {
    Echo()
        : of_gpu(a, {a.address_of(b)},
                 {put_step(a.address_of(b), credit),
                  step_of(FI_VCNTR_STEP_TASK, once(arrived), {}, used),
                  put_step(a.address_of(b), arrived, {sum.data(), 8}, sum.descriptor(),
                           {remote_address(&back), 0, fi_mr_key(b.open_mr(&back, 8))}, once(used))},
                 1, FI_VCNTR_SCHEDULE_GPU),
          of_host(b, {b.address_of(a)},
                  {put_step(b.address_of(a), arrived, {&word, 8}, nullptr,
                            {inbox.address, 0, inbox.key()}, once(credit)),
                   await_step(once(arrived))})
    {}

    // The task stores that.
    void enqueue_round(uint64_t answer) const
    {
        OK(a.ops().stream_schedule_start(of_gpu.fid, stream));
        OK(a.ops().stream_schedule_wait(of_gpu.fid, task, stream));
        OK(gpu().cuStreamWriteValue64(stream, sum.address, answer, 0));
        OK(a.ops().stream_schedule_done(of_gpu.fid, task, stream));
        OK(a.ops().stream_schedule_wait(of_gpu.fid, FI_VCNTR_ROUND, stream));
    }
    void launch_kernel(uint64_t rounds) const
    {
        fi_vcntr_gpu_schedule handle = of_gpu.handle;
        uint32_t index = task;
        CUdeviceptr from = inbox.address, to = sum.address, noted = notes.address;
        stream.launch("take_turns", {&handle, &index, &rounds, &from, &to, &noted});
    }
    int run_on_host(uint64_t value)
    {
        word = value;
        of_host.start();
        return of_host.wait();
    }

    GpuNode a;
    Node b;
    const GpuBuffer inbox{a, 8}, sum{a, 8}, notes{a, 8};
    uint64_t word = 0, back = 0;
    Schedule of_gpu, of_host;
    const Stream stream;
};

} // namespace

TEST_ALL_MODES(gpu_schedule, a_stream_runs_rounds_with_no_call)
{
    Echo echo;
    for (uint64_t round = 1; round <= 5; round++)
        echo.enqueue_round(100 + round);
    STAYS(!echo.stream.done());
    for (uint64_t round = 1; round <= 5; round++) {
        OK(echo.run_on_host(round));
        CHECK_EQ(echo.back, 100 + round);
    }
    echo.stream.finish();
    CHECK(echo.of_gpu.info().rounds == 5 && echo.inbox.word(0) == 5);
}

TEST_ALL_MODES(gpu_schedule, a_kernel_runs_rounds_and_learns_of_a_failure)
{
    Echo echo;
    echo.launch_kernel(10);
    for (uint64_t round = 1; round <= 4; round++) {
        OK(echo.run_on_host(round));
        CHECK_EQ(echo.back, round * (round + 1) / 2);
    }
    STAYS(!echo.stream.done());
    echo.of_host.close();
    echo.stream.finish();
    CHECK(echo.notes.word(0) == 4 && echo.of_gpu.info().error == FI_ECONNRESET);
}

TEST(gpu_schedule, a_failure_releases_every_replay_sends_nothing_and_spares_gpu_counters)
{
    Echo echo;
    fid_cntr *bystander = echo.a.open_gpu_cntr().cntr;
    CUgraph graph = nullptr;
    CUgraphExec round = nullptr;
    OK(gpu().cuStreamBeginCapture(echo.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    echo.enqueue_round(7);
    OK(gpu().cuStreamEndCapture(echo.stream, &graph));
    OK(gpu().cuGraphInstantiateWithFlags(&round, graph, 0));
    for (int launch = 0; launch < 100; launch++)
        OK(gpu().cuGraphLaunch(round, echo.stream));
    for (uint64_t value = 1; value <= 3; value++)
        OK(echo.run_on_host(value));
    STAYS(!echo.stream.done());

    echo.back = 0;
    OK(echo.a.ops().schedule_abort(echo.of_gpu.fid));
    echo.stream.finish();
    CHECK_EQ(echo.run_on_host(4), -FI_EREMOTEIO);
    STAYS(echo.back == 0);
    CHECK(echo.of_gpu.info().rounds == 3 && fi_cntr_readerr(bystander) == 0);
    OK(gpu().cuGraphExecDestroy(round));
    OK(gpu().cuGraphDestroy(graph));
}

TEST(gpu_schedule, an_error_of_a_gpu_counter_spares_it)
{
    Echo echo;
    OK(fi_cntr_adderr(echo.a.open_gpu_cntr().cntr, 1));
    echo.enqueue_round(7);
    OK(echo.run_on_host(1));
    CHECK_EQ(echo.back, 7);
}

TEST(gpu_schedule, a_close_releases_its_stream_although_another_is_opened_at_once)
{
    Echo echo;
    fid_cntr *gate = echo.a.open_gpu_cntr().cntr;
    OK(echo.a.ops().stream_schedule_start(echo.of_gpu.fid, echo.stream));
    OK(echo.a.ops().stream_wait(gate, 1, echo.stream));
    OK(echo.a.ops().stream_schedule_wait(echo.of_gpu.fid, task, echo.stream));
    EVENTUALLY(echo.of_gpu.is_waiting());
    echo.of_gpu.close();
    const Step late = step_of(FI_VCNTR_STEP_TASK);
    const Schedule next(echo.a, {}, {late, late, late}, 2, FI_VCNTR_SCHEDULE_GPU);
    OK(fi_cntr_add(gate, 1));
    echo.stream.finish();
}

TEST(gpu_schedule, a_put_to_its_own_gpu_is_flushed_although_it_has_no_signal)
{
    use_stand_in("unordered");
    GpuNode a;
    const GpuBuffer buffer(a, 16);
    const fi_addr_t self = a.address_of(a);
    const Schedule schedule(a, {self},
                            {put_step(self, 0, {buffer.data(), 8}, buffer.descriptor(),
                                      {buffer.address + 8, 0, buffer.key()})},
                            1, FI_VCNTR_SCHEDULE_GPU);
    a.device.inject(SHMVERBS_FAULT_LOSE_REQUEST, 1, device_reads);
    OK(schedule.start());
    CHECK_EQ(schedule.wait(), -FI_EIO);
}

TEST(gpu_schedule, a_task_follows_a_flush_on_just_those_gpus_that_need_one)
{
    for (const auto &[kind, flushes] :
         {std::pair{"", false}, {"unordered", true}, {"coherent", true}}) {
        use_stand_in(kind);
        Echo echo;
        echo.launch_kernel(3);
        OK(echo.run_on_host(1));
        EVENTUALLY(echo.of_gpu.info().rounds == 1);
        echo.a.device.inject(SHMVERBS_FAULT_LOSE_REQUEST, 1, device_reads);
        CHECK_EQ(echo.run_on_host(2), flushes ? -FI_EREMOTEIO : 0);
        CHECK_EQ(echo.back, flushes ? 1 : 3);
        echo.of_host.close();
    }
}

// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/sched.hpp"

#include "vcntr/api/info.hpp"
#include "vcntr/api/mr.hpp"

namespace vcntr::api {
namespace {

void check_put(const fi_vcntr_step &step, size_t index, size_t max_size)
{
    if (step.len > max_size)
        throw Error(FI_EMSGSIZE, "step %zu is longer than max_msg_size", index);
    if (step.signal >= Dependencies::kMaxCounts)
        throw Error(FI_EINVAL, "step %zu signals count %u, and the last is %u", index, step.signal,
                    Dependencies::kMaxCounts - 1);
    const auto *region = static_cast<const Region *>(step.desc);
    if (region && !region->covers(reinterpret_cast<uintptr_t>(step.buf), step.len, kLocalRead))
        throw Error(FI_EACCES, "step %zu is outside the region of its descriptor", index);
}

void check_reduction(const fi_vcntr_step &step, size_t index)
{
    const size_t element = atomic_of(Atomic::Family::base, step.datatype, step.op).element_size();
    if (element == 0)
        throw Error(FI_EOPNOTSUPP, "step %zu has an op and a datatype that fi_atomic lacks", index);
    if (is_on_gpu(step.desc))
        throw Error(FI_EOPNOTSUPP, "step %zu reduces GPU memory: make it a task", index);
    const auto from = reinterpret_cast<uintptr_t>(step.buf);
    const auto to = reinterpret_cast<uintptr_t>(step.result);
    if (step.len % element != 0 ||
        (step.len > 0 && (to == 0 || std::max(from, to) - std::min(from, to) < step.len)))
        throw Error(FI_EINVAL, "step %zu needs whole elements, and a result that is apart from buf",
                    index);
}

/// Returns copies, with the descriptors that the endpoint's shard knows.
std::vector<fi_vcntr_step> checked_steps(const fi_vcntr_schedule_attr &attr, const EpCore &core)
{
    if (attr.step_count > Schedule::kMaxSteps || attr.peer_count > Schedule::kMaxSteps)
        throw Error(FI_EINVAL, "a schedule has at most %zu steps, and as many peers",
                    Schedule::kMaxSteps);
    if ((attr.step_count > 0 && !attr.steps) || (attr.peer_count > 0 && !attr.peers))
        throw Error(FI_EINVAL, "the steps or the peers are NULL");
    std::vector steps(attr.steps, attr.steps + attr.step_count);
    for (size_t index = 0; index < steps.size(); ++index) {
        fi_vcntr_step &step = steps[index];
        if (number(step.kind) > FI_VCNTR_STEP_TASK)
            throw Error(FI_EINVAL, "step %zu is of no kind: %u", index, number(step.kind));
        if (step.kind != FI_VCNTR_STEP_PUT && step.kind != FI_VCNTR_STEP_REDUCE)
            continue;
        if (step.len > 0 && !step.buf)
            throw Error(FI_EINVAL, "the buffer of step %zu is NULL", index);
        if (step.len == 0)
            step.desc = nullptr;
        if (core.shard_index != 0)
            step.desc = ShardRegion::in(core.shard_index, step.desc);
        if (step.kind == FI_VCNTR_STEP_PUT)
            check_put(step, index, core.max_size);
        else
            check_reduction(step, index);
    }
    return steps;
}

} // namespace

Sched::Sched(Ep &ep, const fi_vcntr_schedule_attr &attr, void *context)
    : Object(context), ep_(use(ep)), core_(ep.core())
{
    require_flags(attr.flags, FI_VCNTR_SCHEDULE_GPU, "a schedule");
    core_.require_writer("a schedule");
    const std::vector<fi_vcntr_step> steps = checked_steps(attr, core_);
    if (attr.flags & FI_VCNTR_SCHEDULE_GPU)
        flush_.emplace(*core_.domain, gpu_turns_.emplace(steps.size()).block());
    open(attr, steps);
}

void Sched::open(const fi_vcntr_schedule_attr &attr, std::span<const fi_vcntr_step> steps)
{
    const util::Guard guard(core_.worker->lock());
    std::vector<Peer *> peers, targets;
    const auto look_up = [&](fi_addr_t address) {
        Peer *peer = core_.endpoint->peers().at(address);
        if (!peer)
            throw Error(-core_.current->why_missing(address),
                        "a schedule names address %" PRIu64 ", which has no peer", address);
        return peer;
    };
    for (const fi_addr_t address : std::span(attr.peers, attr.peer_count))
        peers.push_back(look_up(address));
    for (const fi_vcntr_step &step : steps)
        targets.push_back(step.kind == FI_VCNTR_STEP_PUT ? look_up(step.peer) : nullptr);
    Schedule::Plan plan{attr.id, peers, steps, targets};
    if (gpu_turns_)
        plan.turns = gpu_turns_->in_host_memory();
    if (flush_)
        plan.flush = flush_->word();
    schedule_ = std::make_unique<Schedule>(*core_.worker, core_.endpoint->schedules(), plan);
}

Sched::~Sched()
{
    const util::Guard guard(core_.worker->lock());
    schedule_.reset();
}

int Sched::close()
{
    const util::Time deadline = util::Clock::now() + core_.domain->settings().timeout;
    core_.worker->wait_until([&] {
        // Streams that it releases now need its turns to stay as they are.
        if (gpu_turns_)
            gpu_turns_->block().reusable &= !schedule_->in_round();
        return schedule_->try_to_close(util::Clock::now() >= deadline);
    });
    return Object::close();
}

int Sched::give_back(uint32_t task)
{
    const util::Guard guard(core_.worker->lock());
    return schedule_->give_back(task);
}

int Sched::wait(uint32_t task, int timeout)
{
    schedule_->require_task(task);
    return schedule_->wait(task, timeout);
}

void Sched::wait_on_stream(uint32_t task, CUstream stream)
{
    schedule_->require_task(task);
    gpu_turns().enqueue_wait(stream, task);
}

uint32_t Sched::checked(uint32_t task)
{
    if (task == FI_VCNTR_ROUND)
        throw Error(FI_EINVAL, "a round is started, and only a task is done");
    schedule_->require_task(task);
    return task;
}

gpu::Turns &Sched::gpu_turns()
{
    if (!gpu_turns_)
        throw Error(FI_EINVAL, "a stream can use only a schedule with FI_VCNTR_SCHEDULE_GPU");
    return *gpu_turns_;
}

void Sched::abort()
{
    const util::Guard guard(core_.worker->lock());
    schedule_->fail({FI_ECANCELED, "it has been aborted"});
}

void Sched::query(fi_vcntr_schedule_info *info)
{
    if (given(info, "info").size < sizeof(*info))
        throw Error(FI_ETOOSMALL, "info->size is %zu, and must be %zu", info->size, sizeof(*info));
    const util::Guard guard(core_.worker->lock());
    core_.worker->progress();
    const Failure &failure = schedule_->failure();
    *info = {sizeof(*info), schedule_->rounds(), failure.error, failure.reason,
             failure.peer ? core_.endpoint->peers().index_of(*failure.peer) : FI_ADDR_NOTAVAIL};
}

} // namespace vcntr::api

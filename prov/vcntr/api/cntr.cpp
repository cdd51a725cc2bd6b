// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/cntr.hpp"

#include "vcntr/api/joint_wait.hpp"

namespace vcntr::api {
namespace {

bool counts_bytes(const fi_cntr_attr &attr)
{
    constexpr unsigned kEventsBytes = 1; // FI_CNTR_EVENTS_BYTES, which 1.17's headers lack
    const unsigned events = number(attr.events);
    if (events > kEventsBytes)
        throw Error(FI_EINVAL, "there is no kind of counter event %u", events);
    require_flags(attr.flags, 0, "a counter");
    return events == kEventsBytes;
}

std::unique_ptr<Placement> place(Domain &domain, const fi_cntr_attr &attr,
                                 const Placement::Wish *wish)
{
    if (!wish)
        return nullptr;
    supported(attr.wait_obj); // before any word is changed
    auto placement =
        std::make_unique<Placement>(*wish, domain.device(), domain.worker().chores(),
                                    domain.core().loopback, domain.settings(), counts_bytes(attr));
    // Whoever watches a word makes no calls, and the host counts some events.
    const util::Guard guard(domain.worker().lock());
    domain.worker().thread().automate();
    return placement;
}

/// Waits until no word is above what its counter has been set to.
void await_lowered_words(DomainCore &domain)
{
    uint64_t round = 0;
    {
        const util::Guard guard(domain.lock());
        round = domain.monitor.adder().last_lowering();
        if (domain.monitor.adder().has_finished(round))
            return;
    }
    domain.monitor.adder().await_round(round);
}

} // namespace

Cntr::Cntr(Domain &domain, const fi_cntr_attr &attr, void *context, const Placement::Wish *wish,
           std::unique_ptr<gpu::Words> words)
    : Object(context), domain_(use(domain)), worker_(domain.worker()), gpu_words_(std::move(words)),
      parts_(domain.shards().main(), domain.core().monitor, supported(attr.wait_obj),
             counts_bytes(attr), place(domain, attr, wish))
{
    static constinit auto table = make_table<fi_ops_cntr>([](fi_ops_cntr &entry) {
        entry.read = read<&Counter::read, &Counter::value>;
        entry.readerr = read<&Counter::read_errors, &Counter::errors>;
        entry.add = Thunk<&Cntr::update<&Counter::add>>::call;
        entry.set = Thunk<&Cntr::update<&Counter::set>>::call;
        entry.adderr = Thunk<&Cntr::update<&Counter::add_errors>>::call;
        entry.seterr = Thunk<&Cntr::update<&Counter::set_errors>>::call;
        entry.wait = Thunk<&Cntr::wait>::call;
    });
    ops = &table;
    const util::Guard guard(worker_.lock());
    if (wish)
        parts_.pin();
    domain_->core().stats.add(*counter_);
}

Cntr::~Cntr()
{
    parts_.for_all([](Part &part) {
        const util::Guard guard(part.worker.lock());
        part.shard.core.stats.remove(*part.object);
    });
}

Cntr &Cntr::given_in(const Domain &domain, fid_cntr *handle, const char *name)
{
    Cntr *counter = of(reinterpret_cast<struct fid *>(handle));
    if (!counter)
        throw Error(FI_EINVAL, "%s is not a counter of vcntr's", name);
    if (&counter->domain() != &domain)
        throw Error(FI_EDOMAIN, "%s belongs to another domain", name);
    return *counter;
}

Counter &Cntr::for_triggers(const Domain &domain, fid_cntr *handle, const char *name)
{
    Cntr &counter = given_in(domain, handle, name);
    if (!counter.parts_.pin())
        throw Error(FI_EOPNOTSUPP,
                    "%s serves a context that has a lock of its own, and so has no triggers: open "
                    "the domain with FI_TRIGGER",
                    name);
    return counter.main();
}

Counter &Cntr::in(Shard &shard)
{
    Counter &part =
        parts_.in(shard, shard.core.monitor, counter_->kind(), counter_->counts_bytes(), nullptr);
    const util::Guard guard(shard.worker().lock());
    shard.core.stats.add(part);
    return part;
}

Counter *Cntr::find_or_make(Shard &shard)
{
    if (Counter *part = parts_.find(shard))
        return part;
    parts_.require_movable();
    shard.worker().chores().add([this, &shard] { in(shard); });
    return nullptr;
}

/// Throws FI_EBUSY if a stream would use its words after a close.
void Cntr::require_no_stream()
{
    // A stream that has just been released needs a moment to pass its wait.
    constexpr std::chrono::seconds kPatience{1};
    if (gpu_words_->has_pending_adds())
        throw Error(FI_EBUSY, "cannot close it: a stream has yet to add to it");
    const util::Time deadline = util::Clock::now() + kPatience;
    worker_.wait_until([&] {
        const bool pending = gpu_words_->has_pending_waits();
        counter_->refresh();
        if (pending && (counter_->awaited_on_gpu() || util::Clock::now() >= deadline))
            throw Error(FI_EBUSY, "cannot close it: a stream waits for it");
        return !pending;
    });
}

int Cntr::close()
{
    require_unused();
    if (gpu_words_)
        require_no_stream();
    const util::Time deadline = util::Clock::now() + domain_->settings().timeout;
    parts_.for_all([&](Part &part) {
        part.worker.wait_until(
            [&] { return part.object->try_to_close(util::Clock::now() >= deadline); });
    });
    // If it has the last errors, other words lose their mark.
    DomainCore *const of_gpu_counter = gpu_words_ ? &domain_->core() : nullptr;
    const int result = Object::close();
    if (of_gpu_counter)
        await_lowered_words(*of_gpu_counter);
    return result;
}

int Cntr::control(int command, void *argument)
{
    // libfabric defines no operational flag for a counter, so the only valid set is the empty one.
    if (command == FI_GETOPSFLAG)
        given(static_cast<uint64_t *>(argument), "the argument") = 0;
    else if (command == FI_SETOPSFLAG)
        require_flags(given(static_cast<uint64_t *>(argument), "the argument"), 0, "a counter");
    else
        return control_wait_object(*counter_, parts_, command, argument);
    return 0;
}

/// A read has no way to return an error. If its progress fails, the count so far is still right.
template <uint64_t (Counter::*Read)(), uint64_t (Counter::*Known)() const>
uint64_t Cntr::read(fid_cntr *handle) noexcept
{
    Cntr &self = *static_cast<Cntr *>(handle);
    try {
        Part &part = self.parts_.first();
        if (part.next()) [[unlikely]]
            return self.sum_of(Read);
        uint64_t value = 0;
        {
            const util::Guard guard(part.worker.lock());
            value = (*part.object.*Read)();
        }
        if (part.object->in_memory())
            self.await_word();
        return value;
    } catch (const std::exception &) {
        report_exception(kSubsystem);
        uint64_t sum = 0;
        self.parts_.for_each([&](Part &part) { sum += (*part.object.*Known)(); });
        return sum;
    }
}

uint64_t Cntr::sum_of(uint64_t (Counter::*get)())
{
    uint64_t sum = 0;
    parts_.for_each([&](Part &part) { sum += (*part.object.*get)(); });
    return sum;
}

/// What a read or a wait has shown is in the word when it returns. Another thread's add or set is
/// not waited for, as it has not returned yet.
void Cntr::await_word() noexcept
{
    uint64_t round = 0;
    {
        const util::Guard guard(worker_.lock());
        if (updates_ == 0 && counter_->word_lags())
            round = domain_->core().monitor.adder().last_round();
    }
    if (round > 0)
        domain_->core().monitor.adder().await_round(round);
}

/// The first part takes the value. A set empties the others before that, so that no sum is too
/// high.
template <void (Counter::*Change)(uint64_t)>
int Cntr::update(uint64_t value)
{
    Part &first = value != 0 ? parts_.settled_first() : parts_.first();
    if (Change == &Counter::set || Change == &Counter::set_errors)
        for (Part *part = first.next(); part; part = part->next())
            update_part<Change>(*part, 0);
    update_part<Change>(first, value);
    return 0;
}

template <void (Counter::*Change)(uint64_t)>
void Cntr::update_part(Part &part, uint64_t value)
{
    Counter &counter = *part.object;
    Adder &adder = part.shard.core.monitor.adder();
    ++updates_;
    const std::unique_ptr<Cntr, void (*)(Cntr *)> ends(this, [](Cntr *self) { --self->updates_; });
    std::optional<Adder::Pause> pause;
    if (Change == &Counter::set) {
        const util::PausableGuard guard(part.worker.lock());
        counter.hear_of_all();
    }
    if (Change == &Counter::set && counter.in_memory()) {
        pause.emplace(adder);
        part.worker.wait_until([&] { return counter.settled(); });
    }
    uint64_t round = 0;
    {
        const util::Guard guard(part.worker.lock());
        pause.reset();
        const uint64_t adds = adder.adds();
        (counter.*Change)(value);
        if (counter.in_memory() || adder.adds() != adds)
            round = adder.last_round();
    }
    // The words that it moves have moved when it returns.
    if (round > 0)
        adder.await_round(round);
}

int Cntr::wait(uint64_t threshold, int timeout)
{
    while (!parts_.first().next()) {
        Part &part = parts_.first();
        const int result = part.object->wait(threshold, timeout);
        if (part.object->in_memory())
            await_word();
        if (result != -FI_ETIMEDOUT || parts_.is_sole(part))
            return result;
    }
    return wait_for_sum(threshold, timeout);
}

int Cntr::wait_for_sum(uint64_t threshold, int timeout)
{
    uint64_t changes_before = 0;
    for (Part *part = &parts_.first(); part; part = part->next())
        changes_before += part->object->error_changes();
    int result = -FI_ETIMEDOUT;
    wait_jointly(parts_, timeout, WaitObject::OnSignal::go_on, [&] {
        uint64_t sum = 0;
        uint64_t changes = 0;
        bool has_failed = false;
        parts_.for_each([&](Part &part) {
            sum += part.object->read();
            changes += part.object->error_changes();
            has_failed |= part.object->has_unheard_failure();
        });
        if (sum >= threshold) {
            result = 0;
        } else if (has_failed || changes != changes_before) {
            sum_of(&Counter::read_errors); // they have been heard of now
            result = -FI_EAVAIL;
        }
        return result != -FI_ETIMEDOUT;
    });
    return result;
}

void Cntr::query(fi_vcntr_cntr_info &info)
{
    if (info.size < sizeof(info))
        throw Error(FI_ETOOSMALL, "info->size is %zu, and must be %zu", info.size, sizeof(info));
    bool is_first = true;
    parts_.for_each([&](Part &part) {
        part.worker.progress();
        const fi_vcntr_cntr_info own = part.object->snapshot().info;
        if (std::exchange(is_first, false)) {
            info = own;
            return;
        }
        info.by_device += own.by_device;
        info.by_host += own.by_host;
        info.device_events |= own.device_events;
        info.host_events |= own.host_events;
        info.host_reason = info.host_reason ? info.host_reason : own.host_reason;
    });
    info.memory_reason = gpu_words_ ? gpu_words_->why_in_host_memory() : nullptr;
}

gpu::Words &Cntr::gpu_words() const
{
    if (!gpu_words_)
        throw Error(FI_EINVAL, "a stream or a kernel can use only a counter from gpu_cntr_open");
    return *gpu_words_;
}

int Cntr::wait_on_stream(uint64_t threshold, CUstream stream)
{
    gpu::Words &words = gpu_words();
    await_lowered_words(domain_->core());
    if (!words.enqueue_wait(stream, threshold))
        return -FI_EAGAIN;
    const util::Guard guard(worker_.lock());
    counter_->await_on_gpu(threshold);
    worker_.thread().hurry();
    return 0;
}

int Cntr::add_on_stream(uint64_t value, CUstream stream)
{
    return gpu_words().enqueue_add(stream, value) ? 0 : -FI_EAGAIN;
}

void Cntr::arm_mirror(uint64_t threshold)
{
    if (!counter_->placement() || counter_->placement()->kind() != FI_VCNTR_MIRROR_THRESHOLD)
        throw Error(FI_EINVAL, "only a counter with FI_VCNTR_MIRROR_THRESHOLD can be armed");
    const util::Guard guard(worker_.lock());
    counter_->arm_mirror(threshold);
}

void Cntr::flush_mirror()
{
    if (!counter_->placement())
        throw Error(FI_EINVAL, "a counter with no word cannot be flushed");
    uint64_t round = 0;
    {
        const util::Guard guard(worker_.lock());
        if (!counter_->in_memory())
            return counter_->flush_mirror();
        worker_.progress();
        round = domain_->core().monitor.adder().last_round();
    }
    domain_->core().monitor.adder().await_round(round);
}

} // namespace vcntr::api

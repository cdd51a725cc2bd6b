// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "bench.hpp"

#include <rdma/providers/fi_prov.h>

extern "C" fi_provider *fi_prov_ini();

namespace unit {
namespace {

class FakeIface final : public Iface {
public:
    explicit FakeIface(Client &client) : client_(client) {}

    const Address &address() const override { return address_; }
    const Caps &caps() const override { return caps_; }
    std::vector<uint32_t> qp_numbers() const override { return {}; }
    void start_direct_receives(const DeviceCounters & /*counter*/) override {}
    void attach(const Counters & /*counters*/) override {}
    void enable() override {}
    void hold_rma(bool /*holds*/) override {}
    bool say_goodbye() override { return true; }
    std::weak_ptr<const void> close() override { return {}; }
    std::unique_ptr<Connection> connect(const Address &address, void *context) override
    {
        return std::make_unique<FakeConnection>(client_, address, context);
    }
    void remove(Connection &connection) override { cr_assert(connection.released()); }
    void add_counter(uint32_t /*id*/, const DeviceCounters & /*counter*/,
                     bool /*at_target*/) override
    {}
    bool drain_counter(uint32_t /*id*/) override { return true; }
    void remove_counter(uint32_t /*id*/) override {}
    void want_notifications(uint64_t /*event*/, bool /*only_nearby*/) override {}
    void change_keys(uint64_t /*event*/) override {}
    void want_counted_lanes() override {}
    bool announcing() const override { return false; }
    bool has_room_for_receive() const override { return false; }
    void post_receive(Work & /*receive*/) override {}

private:
    Client &client_;
    Address address_ = Bench::address(kMax24Bits);
    Caps caps_{true, true, 16, 2, true, 128, 128};
};

Settings settings_with(size_t unexpected_limit)
{
    fi_prov_ini();
    Settings settings;
    settings.unexpected_limit = unexpected_limit;
    settings.push_limit = 0; // so that its memory has room for a rendezvous
    return settings;
}

Device::Name shmverbs()
{
    cr_assert(Verbs::embedded() != nullptr, "libshmverbs.so is not in the build directory");
    return {Verbs::embedded(), "shmverbs0"};
}

} // namespace

wire::Header FakeConnection::complete(Outcome outcome)
{
    cr_assert(!posted.empty(), "no work is posted");
    const Posted oldest = posted.front();
    posted.pop_front();
    const wire::Header header =
        oldest.work->opcode == Work::Opcode::send ? oldest.header() : wire::Header{};
    oldest.work->complete(outcome);
    return header;
}

std::vector<wire::Type> FakeConnection::complete_all()
{
    std::vector<wire::Type> types;
    while (!posted.empty()) {
        const bool sends = posted.front().work->opcode == Work::Opcode::send;
        const wire::Header header = complete();
        if (sends)
            types.push_back(header.type);
    }
    return types;
}

void FakeConnection::learn_counters(bool by_key)
{
    knows_counters_ = true;
    counts_by_key_ = by_key;
    client_.keys_changed(*this);
}

void FakeConnection::learn_generation(uint32_t generation)
{
    if (generation <= generation_)
        return;
    generation_ = generation;
    client_.keys_changed(*this);
}

void FakeConnection::lose()
{
    error_ = FI_EHOSTUNREACH;
    client_.lost(*this);
}

void FakeConnection::regain()
{
    error_ = 0;
    client_.resumed(*this);
}

void FakeConnection::end(int error, const char * /*why*/)
{
    if (std::exchange(ended_, true))
        return;
    error_ = error;
    client_.lost(*this);
}

void FakeConnection::disconnect(MessageCounts counts)
{
    asked_to_disconnect = counts;
    paused_ = true;
}

void FakeConnection::answer_disconnect(bool agrees)
{
    cr_assert(std::exchange(asked_to_disconnect, {}).has_value());
    paused_ = false;
    met_ = !agrees;
    if (agrees)
        client_.restarted(*this);
    else
        client_.resumed(*this);
}

Lane *FakeConnection::pooled_lane(const Path &path)
{
    if (path.optional() && !has_pooled_lanes)
        return nullptr;
    met_ = true;
    const auto found = std::ranges::find(lanes_, path, &Lane::path);
    return found != lanes_.end() ? &*found : &lanes_.emplace_back(*this, path);
}

Bench::Bench(const Setup &setup)
    : settings(settings_with(setup.unexpected_limit)), device(shmverbs(), settings),
      domain(device, settings), translated_(setup.translated)
{
    guard.emplace(domain.lock());
    cq.emplace(domain.worker, FI_WAIT_NONE, sizeof(fi_cq_entry));
    const auto open = [&](Iface::Client &of, const Iface::Config &) {
        client = &of;
        auto made = std::make_unique<FakeIface>(of);
        iface = made.get();
        return made;
    };
    endpoint.emplace(
        domain, open,
        Endpoint::Options{true, true, false, false, false, 1024, FI_TC_UNSPEC, setup.orders});
    endpoint->peers().use(*this);
    endpoint->tx().writer.bind(&*cq);
    endpoint->rx().writer.bind(&*cq);
    endpoint->binder().enable();
    run_chores();
}

Bench::~Bench()
{
    run_chores();
    endpoint.reset();
}

Address Bench::address(uint32_t number, bool translated)
{
    return {.qpn = number, .mtu = IBV_MTU_4096, .translated = translated};
}

fi_addr_t Bench::index_of(const Address &address) const
{
    return find(address.qpn) ? address.qpn : FI_ADDR_NOTAVAIL;
}

void Bench::remove_from_av(uint32_t number)
{
    endpoint->peers().remove(number, address(number));
    av_[number].reset();
    ++generation_;
}

ssize_t Bench::post(OpKind kind, uintptr_t id, size_t length, uint64_t flags, uint64_t key)
{
    const iovec local{memory.data(), length};
    const fi_rma_iov remote{0x1000, length, key};
    const bool is_rma = kind == OpKind::write || kind == OpKind::read;
    return endpoint->context_for(kind).post(
        {.local = {&local, 1},
         .descriptors = nullptr,
         .remote = {&remote, is_rma ? 1U : 0U},
         .context = reinterpret_cast<void *>(id),
         .data = 0,
         .flags = flags | FI_COMPLETION | (is_rma ? 0 : FI_TAGGED),
         .tag = id,
         .length = length,
         .kind = kind,
         .peer = kind == OpKind::receive ? nullptr : &peer()});
}

void Bench::inject(const wire::Header &header, Bytes body, uint32_t from)
{
    std::vector<std::byte> message(sizeof(header) + body.size());
    std::ranges::copy(body, std::ranges::copy(bytes_of(header), message.begin()).out);
    client->received(connection(from), message);
}

void Bench::inject_message(uint32_t sequence, uint64_t tag, size_t length, uint8_t flags,
                           uint32_t from)
{
    inject({.type = wire::Type::eager,
            .flags = static_cast<uint8_t>(flags | wire::kTagged),
            .sequence = sequence,
            .tag = tag},
           std::span(memory).first(length), from);
}

std::vector<intptr_t> Bench::completions()
{
    std::vector<intptr_t> contexts;
    while (const auto failure = cq->read_failure()) {
        contexts.push_back(-reinterpret_cast<intptr_t>(failure->entry.op_context));
        last_error = failure->error;
    }
    for (fi_cq_entry entry{}; cq->read(&entry, 1, nullptr) == 1;)
        contexts.push_back(reinterpret_cast<intptr_t>(entry.op_context));
    return contexts;
}

void Bench::run_chores()
{
    guard.reset();
    guard.emplace(domain.lock());
}

void Bench::advance(util::Duration time)
{
    now_ = std::max(now_, util::Clock::now());
    for (const util::Time end = now_ + time; now_ < end;)
        domain.worker.timers().run(now_ += TimerHeap::kTick);
}

} // namespace unit

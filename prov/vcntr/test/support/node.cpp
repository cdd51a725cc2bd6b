// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "node.hpp"

#include <algorithm>
#include <cstdlib>
#include <poll.h>

namespace test {
namespace {

thread_local std::vector<Endpoint *> endpoints;

size_t index_of(uint64_t event)
{
    return std::find(all_events.begin(), all_events.end(), event) - all_events.begin();
}

bool allows(uint64_t caps, uint64_t event)
{
    const bool remote = (event & (FI_REMOTE_WRITE | FI_REMOTE_READ)) != 0;
    return (caps & event) != 0 && (!remote || (caps & FI_RMA_EVENT) != 0);
}

// The caller has said so. A test's faults are then for the device that carries its traffic.
const bool all_peers_are_nearby = [] {
    const char *setting = std::getenv("FI_VCNTR_SHARED_MEMORY");
    return setting != nullptr && setting == std::string_view("yes");
}();

bool take_entry(fid_cq *cq, Entry &entry)
{
    entry = {};
    fi_cq_tagged_entry success{};
    const ssize_t result = fi_cq_readfrom(cq, &success, 1, &entry.source);
    if (result == -FI_EAGAIN)
        return false;
    if (result == -FI_EAVAIL) {
        CHECK_EQ(fi_cq_readerr(cq, &entry, 0), 1);
        CHECK(entry.err > 0);
        return true;
    }
    CHECK_EQ(result, 1);
    entry.op_context = success.op_context;
    entry.flags = success.flags;
    entry.len = success.len;
    entry.buf = success.buf;
    entry.data = success.data;
    entry.tag = success.tag;
    return true;
}

void expect_value(uint64_t (*read)(fid_cntr *), fid_cntr *cntr, uint64_t value,
                  const std::string &text, Where where)
{
    // A count can be below 0 for a while, if a test has taken an operation off it.
    for (Period period(patience_ms);
         static_cast<int64_t>(read(cntr) - value) < 0 && period.step();) {
    }
    check_eq(static_cast<int64_t>(read(cntr)), static_cast<int64_t>(value), text.c_str(), where);
}

} // namespace

void progress()
{
    for (const Endpoint *endpoint : endpoints)
        if (!endpoint->passive)
            endpoint->drive();
}

Query::Query(const Config &config) : hints(fi_allocinfo()), version_(config.version)
{
    capture_log();
    select_mode(config.mode);
    hints->caps = config.caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
                                  (std::getenv("VCNTR_TEST_CHOSEN_KEYS") ? 0 : FI_MR_PROV_KEY);
    hints->domain_attr->data_progress = config.progress;
    hints->domain_attr->threading = config.threading;
    hints->domain_attr->av_type = config.av_type;
    hints->tx_attr->op_flags = config.tx_flags;
    hints->rx_attr->op_flags = config.rx_flags;
    hints->tx_attr->size = config.tx_size;
    if (config.adjust)
        config.adjust(*hints);
}

Query::~Query()
{
    fi_freeinfo(info);
    fi_freeinfo(hints);
}

int Query::ask(const char *node, const char *service, uint64_t flags)
{
    fi_freeinfo(std::exchange(info, nullptr));
    return fi_getinfo(version_, node, service, flags, hints, &info);
}

Domain::Domain(const Config &config) : Query(config)
{
    OK(ask(config.node, config.service, config.info_flags));
    OK(fi_fabric(info->fabric_attr, &fabric, nullptr));
    const size_t contexts = open_contexts().size();
    OK(fi_domain(fabric, info, &domain, nullptr));
    take_next_device();
    const std::vector<ibv_context *> opened = open_contexts();
    if (on_model()) {
        device.context = opened.at(contexts);
    }
    if (const size_t beside = contexts + (on_model() ? 1 : 0); opened.size() > beside)
        nearby.context = opened[beside];
    if (on_model() && all_peers_are_nearby)
        device = nearby;
}

Domain::~Domain()
{
    const auto close_all = [this](auto wanted) {
        for (size_t i = objects_.size(); i-- > 0;)
            if (wanted(objects_[i]->fclass))
                close(objects_[i]);
    };
    close_all([](size_t kind) {
        return kind == FI_CLASS_EP || kind == FI_CLASS_TX_CTX || kind == FI_CLASS_RX_CTX;
    });
    close_all([](size_t kind) { return kind == FI_CLASS_SEP; });
    close_all([](size_t kind) { return kind == FI_CLASS_MR; });
    close_all([](size_t kind) { return kind != FI_CLASS_EQ; });
    OK(fi_close(&domain->fid));
    close_all([](size_t) { return true; });
    OK(fi_close(&fabric->fid));
}

fid_av *Domain::open_av(fi_av_type type, int rx_ctx_bits)
{
    fi_av_attr attr{};
    attr.rx_ctx_bits = rx_ctx_bits;
    attr.type = type;
    fid_av *av = nullptr;
    OK(fi_av_open(domain, &attr, &av, nullptr));
    objects_.push_back(&av->fid);
    return av;
}

fid_cq *Domain::open_cq(fi_cq_format format, fi_wait_obj wait, size_t size)
{
    fi_cq_attr attr{};
    attr.size = size;
    attr.format = format;
    attr.wait_obj = wait;
    fid_cq *cq = nullptr;
    OK(fi_cq_open(domain, &attr, &cq, nullptr));
    objects_.push_back(&cq->fid);
    return cq;
}

fid_cntr *Domain::open_cntr(fi_wait_obj wait, fi_cntr_events events)
{
    fi_cntr_attr attr{};
    attr.events = events;
    attr.wait_obj = wait;
    fid_cntr *cntr = nullptr;
    OK(fi_cntr_open(domain, &attr, &cntr, nullptr));
    objects_.push_back(&cntr->fid);
    return cntr;
}

std::vector<fid_cntr *> Domain::open_placed(fi_vcntr_cntr_attr place, size_t count)
{
    place.size = sizeof place;
    std::vector<fid_cntr *> cntrs(count);
    OK(ops().cntr_open(domain, nullptr, &place, cntrs.data(), count, nullptr));
    for (fid_cntr *cntr : cntrs)
        objects_.push_back(&cntr->fid);
    return cntrs;
}

fid_eq *Domain::open_eq(fi_wait_obj wait)
{
    fi_eq_attr attr{};
    attr.flags = FI_WRITE;
    attr.wait_obj = wait;
    fid_eq *eq = nullptr;
    OK(fi_eq_open(fabric, &attr, &eq, nullptr));
    objects_.push_back(&eq->fid);
    return eq;
}

fid_ep *Domain::open_ep(void *context, uint64_t flags)
{
    fid_ep *ep = nullptr;
    OK(fi_endpoint2(domain, info, &ep, flags, context));
    objects_.push_back(&ep->fid);
    return ep;
}

fid_ep *Domain::open_alias(fid_ep *ep, uint64_t flags)
{
    fid_ep *alias = nullptr;
    OK(fi_ep_alias(ep, &alias, flags));
    objects_.push_back(&alias->fid);
    return alias;
}

fid_mr *Domain::open_mr(const void *buffer, size_t size, uint64_t access,
                        std::optional<uint64_t> key)
{
    fid_mr *mr = nullptr;
    OK(fi_mr_reg(domain, buffer, size, access, 0, key.value_or(next_key_ += 2), 0, &mr, nullptr));
    objects_.push_back(&mr->fid);
    return mr;
}

void Domain::close(fid *object, Where where)
{
    std::erase(objects_, object);
    check_eq(fi_close(object), 0, "fi_close", where);
}

const fi_vcntr_ops &Domain::ops() const
{
    void *table = nullptr;
    OK(fi_open_ops(&domain->fid, FI_VCNTR_OPS_1, 0, &table, nullptr));
    return *static_cast<fi_vcntr_ops *>(table);
}

fi_vcntr_cntr_info Domain::who_counts(fid_cntr *cntr) const
{
    fi_vcntr_cntr_info answer{};
    answer.size = sizeof answer;
    OK(ops().cntr_query(cntr, &answer));
    return answer;
}

uint64_t &Counts::operator[](uint64_t event)
{
    return *std::array{&send, &recv, &write, &read, &remote_write, &remote_read}.at(
        index_of(event));
}

Counts only(uint64_t event, uint64_t value)
{
    Counts counts;
    counts[event] = value;
    return counts;
}

const char *event_name(uint64_t event)
{
    constexpr std::array names{"FI_SEND", "FI_RECV",         "FI_WRITE",
                               "FI_READ", "FI_REMOTE_WRITE", "FI_REMOTE_READ"};
    return names.at(index_of(event));
}

Endpoint::Endpoint(Domain &owner, const Config &config)
    : owner(owner), ep(owner.open_ep(config.ep_context, config.ep_flags)),
      av(owner.open_av(config.av_type, config.rx_ctx_bits)),
      tx_cq(owner.open_cq(config.cq_format, config.cq_wait, config.cq_size)),
      rx_cq(owner.open_cq(config.cq_format, config.cq_wait, config.cq_size))
{
    OK(fi_ep_bind(ep, &av->fid, 0));
    set_up(config);
}

Endpoint::Endpoint(Domain &owner, const Config &config, fid_ep *sep, fid_av *av, int index)
    : owner(owner), index(index), av(av),
      tx_cq(owner.open_cq(config.cq_format, config.cq_wait, config.cq_size)),
      rx_cq(owner.open_cq(config.cq_format, config.cq_wait, config.cq_size))
{
    OK(fi_tx_context(sep, index, nullptr, &ep, config.ep_context));
    owner.adopt(&ep->fid);
    OK(fi_rx_context(sep, index, nullptr, &rx_context, config.ep_context));
    owner.adopt(&rx_context->fid);
    set_up(config);
}

void Endpoint::set_up(const Config &config)
{
    const uint64_t selective = config.selective ? FI_SELECTIVE_COMPLETION : 0;
    OK(fi_ep_bind(ep, &tx_cq->fid, FI_TRANSMIT | selective));
    OK(fi_ep_bind(receiver(), &rx_cq->fid, FI_RECV | selective));
    for (const uint64_t event : all_events)
        if (config.counters && allows(owner.info->caps, event))
            counters_.at(index_of(event)) = add_counter(event, config.cntr_wait);
    if (config.stx != nullptr)
        OK(fi_ep_bind(ep, &config.stx->fid, 0));
    if (config.enable)
        OK(fi_enable(ep));
    if (config.enable && rx_context != nullptr)
        OK(fi_enable(rx_context));
    endpoints.push_back(this);
}

Endpoint::~Endpoint()
{
    std::erase(endpoints, this);
}

Name Endpoint::name() const
{
    Name name;
    OK(fi_getname(&ep->fid, name.bytes.data(), &name.size));
    return name;
}

fi_addr_t Endpoint::insert(const Name &name) const
{
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insert(av, name.bytes.data(), 1, &address, 0, nullptr), 1);
    return address;
}

fi_addr_t Endpoint::address_of(const Endpoint &peer)
{
    const Name name = peer.name();
    for (const auto &[known, address] : peers_)
        if (known.bytes == name.bytes)
            return fi_rx_addr(address, peer.index, context_bits);
    return fi_rx_addr(peers_.emplace_back(name, insert(name)).second, peer.index, context_bits);
}

fid_cntr *Endpoint::counter(uint64_t event) const
{
    return counters_.at(index_of(event));
}

fid_cntr *Endpoint::add_counter(uint64_t events, fi_wait_obj wait, fi_cntr_events unit)
{
    fid_cntr *cntr = owner.open_cntr(wait, unit);
    const bool receives = (events & (FI_SEND | FI_WRITE | FI_READ)) == 0;
    OK(fi_ep_bind(receives ? receiver() : ep, &cntr->fid, events));
    return cntr;
}

void Endpoint::expect(Counts successes, Counts failures, Where where) const
{
    // The second pass sees what moved while the first was waiting for a later counter.
    for (int pass = 0; pass < 2; pass++) {
        for (const uint64_t event : all_events) {
            if (counter(event) == nullptr)
                continue;
            const std::string name = event_name(event);
            expect_value(fi_cntr_readerr, counter(event), failures[event], name + " errors", where);
            expect_value(fi_cntr_read, counter(event), successes[event], name + " count", where);
        }
    }
}

void Endpoint::reset() const
{
    for (fid_cntr *cntr : counters_) {
        if (cntr == nullptr)
            continue;
        OK(fi_cntr_set(cntr, 0));
        OK(fi_cntr_seterr(cntr, 0));
    }
    drain(tx_cq);
    drain(rx_cq);
}

void Endpoint::drive() const
{
    fi_cq_read(tx_cq, nullptr, 0);
}

void Endpoint::shut()
{
    owner.close(&std::exchange(ep, nullptr)->fid);
    if (rx_context != nullptr)
        owner.close(&std::exchange(rx_context, nullptr)->fid);
    passive = true;
}

Entry next_entry(fid_cq *cq, Where where)
{
    Entry entry{};
    for (Period period(patience_ms); !take_entry(cq, entry);)
        period.step_or_fail("a CQ entry", where);
    return entry;
}

std::vector<Entry> drain(fid_cq *cq)
{
    std::vector<Entry> entries;
    for (Entry entry{}; take_entry(cq, entry);)
        entries.push_back(entry);
    return entries;
}

Entry expect_entry(fid_cq *cq, const void *context, int error, Where where)
{
    const Entry entry = next_entry(cq, where);
    if (!loses_packets() || error != FI_EACCES || entry.err != FI_EIO)
        check_eq(-entry.err, -error, "the entry's error", where);
    check(entry.op_context == context, "the entry has the operation's context", where);
    return entry;
}

void expect_count(fid_cntr *cntr, uint64_t value, Where where)
{
    expect_value(fi_cntr_read, cntr, value, "the count", where);
}

void expect_errors(fid_cntr *cntr, uint64_t value, Where where)
{
    expect_value(fi_cntr_readerr, cntr, value, "the error count", where);
}

void expect_device_count(const Domain &owner, fid_cntr *cntr, uint64_t value, Where where)
{
    expect_count(cntr, value, where);
    const fi_vcntr_cntr_info info = owner.who_counts(cntr);
    const bool by_device = current_mode() == Mode::device || current_mode() == Mode::usual;
    check_eq(static_cast<int64_t>(by_device ? info.by_device : info.by_host),
             static_cast<int64_t>(value), by_device ? "by_device" : "by_host", where);
    check((info.host_reason == nullptr) == by_device, "there is a reason if the host counts",
          where);
}

int wait_fd(fid *object)
{
    int fd = -1;
    OK(fi_control(object, FI_GETWAIT, &fd));
    CHECK(fd >= 0);
    return fd;
}

bool readable(int fd, int timeout_ms)
{
    pollfd request{.fd = fd, .events = POLLIN, .revents = 0};
    return poll(&request, 1, timeout_ms) == 1 && request.revents == POLLIN;
}

} // namespace test

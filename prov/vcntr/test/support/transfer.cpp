// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "transfer.hpp"

#include <algorithm>
#include <cstring>
#include <list>

namespace test {
namespace {

constexpr size_t guard_size = 16;
constexpr size_t max_pieces = 8;
constexpr std::array call_names{"fi_send",      "fi_sendv",        "fi_sendmsg",
                                "fi_senddata",  "fi_inject",       "fi_injectdata",
                                "fi_write",     "fi_writev",       "fi_writemsg",
                                "fi_writedata", "fi_inject_write", "fi_inject_writedata",
                                "fi_read",      "fi_readv",        "fi_readmsg"};

std::list<Transfer> transfers;
// The top bit shows remote CQ data that has been sign-extended.
uint32_t next_id = 0x80000001;

uint64_t pattern_word(size_t offset, uint32_t seed)
{
    const uint64_t mixed = (offset + (uint64_t{seed} << 32U)) * 0x9e3779b97f4a7c15;
    return (mixed ^ (mixed >> 32U)) | 0x0101010101010101;
}

void fill(uint8_t *bytes, size_t size, uint32_t seed)
{
    const size_t whole = size - size % 8;
    for (size_t offset = 0; offset < whole; offset += 8) {
        const uint64_t word = pattern_word(offset, seed);
        std::memcpy(bytes + offset, &word, 8);
    }
    const uint64_t last = pattern_word(whole, seed);
    if (whole < size)
        std::memcpy(bytes + whole, &last, size - whole);
}

bool is_zero(const Bytes &bytes, size_t from)
{
    return std::all_of(bytes.data() + from, bytes.data() + bytes.size(),
                       [](uint8_t byte) { return byte == 0; });
}

} // namespace

uint64_t event_of(Call call)
{
    if (call < Call::write)
        return FI_SEND;
    return call < Call::read ? FI_WRITE : FI_READ;
}

uint64_t target_event_of(Call call)
{
    if (is_message(call))
        return FI_RECV;
    return event_of(call) == FI_WRITE ? FI_REMOTE_WRITE : FI_REMOTE_READ;
}

bool is_message(Call call)
{
    return event_of(call) == FI_SEND;
}

bool is_inject(Call call)
{
    return call == Call::inject || call == Call::injectdata || call == Call::inject_write ||
           call == Call::inject_writedata;
}

bool takes_flags(Call call)
{
    return call == Call::sendmsg || call == Call::writemsg || call == Call::readmsg;
}

Bytes pattern(size_t size, uint32_t seed)
{
    Bytes bytes(size);
    fill(bytes.data(), size, seed);
    return bytes;
}

bool has_pattern(const uint8_t *bytes, size_t size, uint32_t seed)
{
    const size_t whole = size - size % 8;
    for (size_t offset = 0; offset < whole; offset += 8) {
        uint64_t word = 0;
        std::memcpy(&word, bytes + offset, 8);
        if (word != pattern_word(offset, seed))
            return false;
    }
    const uint64_t last = pattern_word(whole, seed);
    return whole == size || std::memcmp(bytes + whole, &last, size - whole) == 0;
}

uint64_t remote_address(const void *pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

Transfer::Transfer(Endpoint &from, Endpoint &to, Call call, size_t size, uint64_t flags)
    : fi_vcntr_context{}, from(from), to(to), call(call), size(size), flags(flags), id(next_id++),
      ep(from.ep), address(from.address_of(to)), receive_size(size),
      source(pattern(size + guard_size, id)), sink(size + guard_size)
{
    if (is_message(call))
        return;
    Bytes &remote = event_of(call) == FI_READ ? source : sink;
    region = to.owner.open_mr(remote.data(), std::max<size_t>(size, 1), target_event_of(call));
    if (to.owner.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
        remote_address = test::remote_address(remote.data());
    key = fi_mr_key(region);
}

ssize_t Transfer::make_call()
{
    uint8_t *const local = event_of(call) == FI_READ ? sink.data() : source.data();
    std::array<iovec, max_pieces> iov{};
    std::array<void *, max_pieces> descriptors{};
    std::array<fi_rma_iov, max_pieces> rma_iov{};
    for (size_t i = 0; i < local_pieces; i++) {
        const size_t begin = size * i / local_pieces;
        iov.at(i) = {local + begin, size * (i + 1) / local_pieces - begin};
        descriptors.at(i) = descriptor;
    }
    for (size_t i = 0; i < remote_pieces; i++) {
        const size_t begin = size * i / remote_pieces;
        rma_iov.at(i) = {remote_address + begin, size * (i + 1) / remote_pieces - begin, key};
    }
    void **const desc = descriptor != nullptr ? descriptors.data() : nullptr;
    const fi_msg msg{iov.data(), desc, local_pieces, address, this, id};
    const fi_msg_rma rma{iov.data(),     desc,          local_pieces, address,
                         rma_iov.data(), remote_pieces, this,         id};

    if (as_work)
        return queue_work(msg, rma);
    switch (call) {
    case Call::send:
        return fi_send(ep, local, size, descriptor, address, this);
    case Call::sendv:
        return fi_sendv(ep, iov.data(), desc, local_pieces, address, this);
    case Call::sendmsg:
        return fi_sendmsg(ep, &msg, flags);
    case Call::senddata:
        return fi_senddata(ep, local, size, descriptor, id, address, this);
    case Call::inject:
        return fi_inject(ep, local, size, address);
    case Call::injectdata:
        return fi_injectdata(ep, local, size, id, address);
    case Call::write:
        return fi_write(ep, local, size, descriptor, address, remote_address, key, this);
    case Call::writev:
        return fi_writev(ep, iov.data(), desc, local_pieces, address, remote_address, key, this);
    case Call::writemsg:
        return fi_writemsg(ep, &rma, flags);
    case Call::writedata:
        return fi_writedata(ep, local, size, descriptor, id, address, remote_address, key, this);
    case Call::inject_write:
        return fi_inject_write(ep, local, size, address, remote_address, key);
    case Call::inject_writedata:
        return fi_inject_writedata(ep, local, size, id, address, remote_address, key);
    case Call::read:
        return fi_read(ep, local, size, descriptor, address, remote_address, key, this);
    case Call::readv:
        return fi_readv(ep, iov.data(), desc, local_pieces, address, remote_address, key, this);
    case Call::readmsg:
        return fi_readmsg(ep, &rma, flags);
    }
    return -FI_EOTHER;
}

int Transfer::queue_work(const fi_msg &msg, const fi_msg_rma &rma)
{
    const uint64_t rest = flags & ~(FI_TRIGGER | FI_VCNTR_CNTR);
    fi_op_msg message{ep, msg, rest};
    fi_op_rma access{ep, rma, rest};
    const fi_trigger_threshold &on = trigger.trigger.threshold;
    fi_deferred_work work{{}, on.threshold, on.cntr, cntr, FI_OP_SEND, {&message}};
    if (!is_message(call)) {
        work.op_type = call == Call::readmsg ? FI_OP_READ : FI_OP_WRITE;
        work.op.rma = &access;
    }
    return fi_control(&from.owner.domain->fid, FI_QUEUE_WORK, &work);
}

ssize_t Transfer::try_post()
{
    note_operation(call_names.at(static_cast<size_t>(call)), size, flags);
    if (!is_inject(call) && (flags & FI_INJECT) == 0)
        return make_call();
    fill(source.data(), size, id);
    const ssize_t result = make_call();
    std::memset(source.data(), 0, size);
    return result;
}

Transfer &Transfer::post(Where where)
{
    retry([this] { return try_post(); }, "posting", where);
    return *this;
}

Transfer &Transfer::post_receive(Where where)
{
    const auto receive = [this] {
        return fi_recv(to.receiver(), sink.data(), receive_size, nullptr, FI_ADDR_UNSPEC, this);
    };
    if (is_message(call))
        retry(receive, "fi_recv", where);
    return *this;
}

Transfer &Transfer::run(Where where)
{
    fid_cntr *const initiator = from.counter(event_of(call));
    fid_cntr *const target = to.counter(target_event_of(call));
    const uint64_t initiated = initiator != nullptr ? fi_cntr_read(initiator) : 0;
    const uint64_t targeted = target != nullptr ? fi_cntr_read(target) : 0;
    start(where);
    if (initiator != nullptr)
        expect_count(initiator, initiated + 1, where);
    if (target != nullptr)
        expect_count(target, targeted + 1, where);
    check(arrived(), "the data has arrived", where);
    return *this;
}

size_t Transfer::post_until_full()
{
    constexpr size_t unbounded = 100000;
    size_t accepted = 0;
    for (Period period(quiet_ms); period.step();) {
        ssize_t result = 0;
        while ((result = try_post()) == 0) {
            CHECK_LE(++accepted, unbounded);
            period = Period(quiet_ms);
        }
        CHECK_EQ(result, -FI_EAGAIN);
    }
    return accepted;
}

Transfer &Transfer::with_bad_key()
{
    key ^= 0x5a5a5a5aU;
    return *this;
}

Transfer &Transfer::counted_by(fid_cntr *counter)
{
    cntr = counter;
    flags |= FI_VCNTR_CNTR;
    return *this;
}

Transfer &Transfer::triggered_by(fid_cntr *counter, uint64_t threshold)
{
    trigger.trigger.threshold = {counter, threshold};
    flags |= FI_TRIGGER;
    return *this;
}

Transfer &Transfer::with_region_counter(fid_cntr *counter)
{
    OK(fi_mr_bind(region, &counter->fid, FI_REMOTE_WRITE));
    return *this;
}

bool Transfer::arrived() const
{
    const size_t length = std::min(size, receive_size);
    return has_pattern(sink.data(), length, id) && is_zero(sink, length);
}

bool Transfer::untouched() const
{
    return is_zero(sink, 0);
}

bool Transfer::carries_data() const
{
    return call == Call::senddata || call == Call::injectdata || call == Call::writedata ||
           call == Call::inject_writedata || (flags & FI_REMOTE_CQ_DATA) != 0;
}

void Transfer::release()
{
    if (region != nullptr)
        to.owner.close(&std::exchange(region, nullptr)->fid);
    source = Bytes();
    sink = Bytes();
}

Transfer &transfer(Endpoint &from, Endpoint &to, Call call, size_t size, uint64_t flags)
{
    return transfers.emplace_back(from, to, call, size, flags);
}

Transfer &transfer_raising(uint64_t event, Endpoint &here, Endpoint &peer, size_t size)
{
    for (const Call call : plain_calls) {
        if (event_of(call) == event)
            return transfer(here, peer, call, size);
        if (target_event_of(call) == event)
            return transfer(peer, here, call, size);
    }
    fail({}, "not an event");
}

void free_transfers()
{
    transfers.clear();
}

void connect(Endpoint &a, Endpoint &b, Where where)
{
    for (const uint64_t event : all_events)
        transfer_raising(event, a, b).run(where);
    a.reset();
    b.reset();
    note_operation(nullptr, 0, 0);
}

} // namespace test

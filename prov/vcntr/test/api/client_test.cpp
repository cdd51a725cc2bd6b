// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The hints and the characteristic calls of libfabric's main clients.
#include "support/fixture.hpp"
#include "support/tagged.hpp"

#include <rdma/fi_atomic.h>

using namespace test;

namespace {

constexpr int basic_mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
constexpr uint64_t atomic_orders =
    FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

// A node with a registered word.
struct Rank : Node {
    explicit Rank(const Config &config) : Node(config), region(open_mr(&word, sizeof word)) {}

    uint64_t address() const { return remote_address(&word); }
    uint64_t key() const { return fi_mr_key(region); }

    uint64_t word = 0;
    fid_mr *region;
};

// The sender's rank travels as CQ data, an acknowledgement has no iov, and a probe claims.
void do_as_open_mpi_mtl(Node &a, Node &b)
{
    CHECK(a.info->ep_attr->mem_tag_format >> 63U == 1 && a.info->domain_attr->mr_mode == 0);
    fi_addr_t to = a.address_of(b);
    Letter out(20000, 1), in(20000), small, idle;
    POST(fi_tinjectdata(a.ep, out.bytes.data(), 8, 3, to, 1));
    POST(fi_tsenddata(a.ep, out.bytes.data(), 20000, nullptr, 3, to, 2, &out));
    const fi_msg_tagged ack{nullptr, nullptr, 0, to, 3, 0, &a, 0};
    POST(fi_tsendmsg(a.ep, &ack, 0));
    CHECK_EQ(expect_entry(b.rx_cq, &small.receive(b, 3, 0, 0, b.address_of(a))).len, 0);
    CHECK_EQ(expect_entry(b.rx_cq, &in.receive(b, 2, 0, FI_PEEK | FI_CLAIM)).len, 20000);
    CHECK_EQ(expect_entry(b.rx_cq, &in.receive(b, 0, 0, FI_CLAIM)).data, 3);
    CHECK_EQ(expect_entry(b.rx_cq, &small.receive(b, 1)).data, 3);
    CHECK(in.holds(1) && small.holds(1));
    OK(fi_cancel(&b.ep->fid, &idle.receive(b, 9)));
    expect_entry(b.rx_cq, &idle, FI_ECANCELED);
    a.expect({.send = 3});
    OK(fi_av_remove(a.av, &to, 1, 0));
}

Config open_mpi_mtl(uint32_t version, uint64_t more_caps, int mr_mode)
{
    return {.version = version,
            .caps = FI_TAGGED | FI_DIRECTED_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM | more_caps,
            .av_type = FI_AV_MAP,
            .cq_format = FI_CQ_FORMAT_TAGGED,
            .cq_size = 100,
            .adjust = [mr_mode](fi_info &hints) {
                hints.mode = FI_CONTEXT;
                hints.domain_attr->mr_mode = mr_mode;
                hints.domain_attr->cq_data_size = 4;
                hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
                hints.tx_attr->msg_order = hints.rx_attr->msg_order = FI_ORDER_SAS;
            }};
}

uint32_t newest_up_to(uint32_t version)
{
    capture_log();
    return std::min(version, fi_version());
}

} // namespace

TEST(client, open_mpi_4_mtl)
{
    const Config config = open_mpi_mtl(FI_VERSION(1, 5), 0, 0);
    Node a(config), b(config);
    CHECK_EQ(a.info->caps & (FI_MSG | FI_RMA | FI_ATOMIC), 0);
    do_as_open_mpi_mtl(a, b);
}

TEST(client, open_mpi_5_mtl)
{
    const uint32_t version = newest_up_to(FI_VERSION(1, 18));
    CHECK_EQ(Query(open_mpi_mtl(version, FI_MSG | FI_HMEM, FI_MR_ALLOCATED | FI_MR_HMEM)).ask(),
             -FI_ENODATA);
    const Config config = open_mpi_mtl(version, FI_MSG, FI_MR_ALLOCATED);
    Node a(config), b(config);
    size_t size = 0;
    CHECK_EQ(fi_getname(&a.ep->fid, nullptr, &size), -FI_ETOOSMALL);
    CHECK_EQ(size, a.name().size);
    do_as_open_mpi_mtl(a, b);
}

TEST(client, open_mpi_btl)
{
    const Config config{.caps = FI_RMA | FI_ATOMIC | FI_MSG, .tx_flags = FI_DELIVERY_COMPLETE};
    Rank a(config), b(config);
    const fi_addr_t to = a.address_of(b);
    const uint64_t five = 5;
    uint64_t old = 0;
    POST(fi_write(a.ep, &five, 8, nullptr, to, b.address(), b.key(), &a));
    expect_entry(a.tx_cq, &a);
    POST(fi_fetch_atomic(a.ep, &five, 1, nullptr, &old, nullptr, to, b.address(), b.key(),
                         FI_UINT64, FI_SUM, &a));
    expect_entry(a.tx_cq, &a);
    POST(fi_read(a.ep, &a.word, 8, fi_mr_desc(a.region), to, b.address(), b.key(), &a));
    expect_entry(a.tx_cq, &a);
    CHECK(old == 5 && a.word == 10);
}

TEST(client, open_mpi_5_btl_in_the_domain_of_its_mtl)
{
    Node a({.caps = FI_TAGGED, .adjust = [](fi_info &hints) { hints.domain_attr->mr_mode = 0; }});
    Query btl({.caps = FI_RMA | FI_ATOMIC | FI_MSG});
    OK(btl.ask());
    std::swap(a.info, btl.info);
    Endpoint target(a, {});
    Node b;
    transfer(b, target, Call::write).post();
    b.expect({.write = 1});
}

TEST(client, mpich)
{
    capture_log();
    fi_info *all = nullptr;
    OK(fi_getinfo(fi_version(), nullptr, nullptr, 0, nullptr, &all));
    const uint64_t caps = all->caps;
    CHECK(all->ep_attr->max_order_raw_size > 0 && all->ep_attr->max_order_waw_size > 0);
    fi_freeinfo(all);
    const uint64_t needed =
        FI_TAGGED | FI_DIRECTED_RECV | FI_MSG | FI_MULTI_RECV | FI_RMA | FI_ATOMIC;
    CHECK_EQ(caps & needed, needed);

    const Config config{.version = fi_version(),
                        .caps = caps,
                        .tx_flags = FI_DELIVERY_COMPLETE | FI_COMPLETION,
                        .rx_flags = FI_COMPLETION,
                        .cq_format = FI_CQ_FORMAT_TAGGED,
                        .selective = true,
                        .adjust = [](fi_info &hints) {
                            hints.domain_attr->mr_mode |= FI_MR_LOCAL | FI_MR_ENDPOINT;
                            hints.tx_attr->msg_order = FI_ORDER_SAS | atomic_orders;
                        }};
    Rank a(config), b(config);
    fid_cntr *rma = a.add_counter(FI_READ | FI_WRITE);
    const fi_addr_t to = a.address_of(b);
    Name looked_up;
    OK(fi_av_lookup(a.av, to, looked_up.bytes.data(), &looked_up.size));
    CHECK(looked_up.bytes == b.name().bytes);

    const size_t least = 16 * KiB;
    OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    Bytes buffer(MiB);
    const iovec iov{buffer.data(), buffer.size()};
    const fi_msg multi{&iov, nullptr, 1, FI_ADDR_UNSPEC, &buffer, 0};
    OK(fi_recvmsg(b.ep, &multi, FI_MULTI_RECV | FI_COMPLETION));
    size_t count = 0;
    OK(fi_compare_atomicvalid(a.ep, FI_INT32, FI_CSWAP, &count));
    for (uint64_t issued = 2; issued <= 100; issued += 2) {
        Letter out(8, issued), in;
        POST(fi_inject_write(a.ep, &issued, 8, to, b.address(), b.key()));
        POST(fi_inject_atomic(a.ep, &issued, 1, to, b.address(), b.key(), FI_UINT64, FI_MAX));
        out.send(a, b, 1, FI_INJECT);
        POST(fi_inject(a.ep, &issued, 8, to));
        CHECK(expect_entry(b.rx_cq, &buffer).buf == &buffer[4 * (issued - 2)]);
        expect_entry(b.rx_cq, &in.receive(b, 1, 0, FI_COMPLETION));
        expect_count(rma, issued);
        CHECK_EQ(b.word, issued);
    }
}

TEST(client, sandia_openshmem_with_the_basic_modes)
{
    const Config config{.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT,
                        .progress = FI_PROGRESS_AUTO,
                        .tx_flags = FI_DELIVERY_COMPLETE,
                        .selective = true,
                        .counters = false,
                        .adjust = [](fi_info &hints) { hints.tx_attr->inject_size = 16; }};
    Rank a(config), b(config);
    a.passive = b.passive = true;
    fid_cntr *puts = a.add_counter(FI_WRITE);
    fid_cntr *gets = a.add_counter(FI_READ);
    const fi_addr_t to = a.address_of(b);
    const uint64_t value = 0xff;
    POST(fi_inject_write(a.ep, &value, 8, to, b.address(), b.key()));
    OK(fi_cntr_wait(puts, 1, patience_ms));
    CHECK_EQ(b.word, value);

    const uint64_t zero = 0, mask = 0x0f;
    POST(fi_compare_atomic(a.ep, &zero, 1, nullptr, &mask, nullptr, &a.word, nullptr, to,
                           b.address(), b.key(), FI_UINT64, FI_MSWAP, nullptr));
    OK(fi_cntr_wait(gets, 1, patience_ms));
    CHECK(a.word == 0xff && b.word == 0xf0);
    uint64_t fetches = 1;
    for (const auto &[type, op, outcome] : {std::tuple{FI_INT32, FI_SUM, 0xff},
                                            {FI_INT64, FI_SUM, 0x10e},
                                            {FI_FLOAT, FI_ATOMIC_READ, 0x10e},
                                            {FI_FLOAT, FI_ATOMIC_WRITE, 0x0f}}) {
        OK(fi_fetch_atomic(a.ep, &mask, 1, nullptr, &a.word, nullptr, to, b.address(), b.key(),
                           type, op, nullptr));
        OK(fi_cntr_wait(gets, ++fetches, patience_ms));
        CHECK_EQ(b.word, outcome);
    }
    for (const fi_datatype type : {FI_INT32, FI_INT64}) {
        const uint64_t now = b.word, next = now + 1;
        POST(fi_compare_atomic(a.ep, &next, 1, nullptr, &now, nullptr, &a.word, nullptr, to,
                               b.address(), b.key(), type, FI_CSWAP, nullptr));
        OK(fi_cntr_wait(gets, ++fetches, patience_ms));
        CHECK_EQ(b.word, next);
    }

    POST(fi_inject_write(a.ep, &value, 8, to, b.address(), b.key() + 1));
    CHECK_EQ(fi_cntr_wait(puts, 2, patience_ms), -FI_EAVAIL);
    Entry entry{};
    CHECK_EQ(fi_cq_readerr(a.tx_cq, &entry, 0), 1);
}

// Its default build names the data segment and the heap by the keys 0 and 1, and by offsets.
TEST(client, sandia_openshmem_with_its_default_hints)
{
    const Config config{.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT,
                        .progress = FI_PROGRESS_AUTO,
                        .tx_flags = FI_DELIVERY_COMPLETE,
                        .selective = true,
                        .counters = false,
                        .adjust = [](fi_info &hints) {
                            hints.tx_attr->inject_size = 16;
                            hints.domain_attr->mr_mode = 0;
                            hints.domain_attr->mr_key_size = 1;
                            hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
                        }};
    Node a(config), b(config);
    a.passive = b.passive = true;
    std::array<std::array<uint64_t, 4>, 2> segments{};
    fid_cntr *arrivals = b.open_cntr();
    for (uint64_t key = 0; key < segments.size(); key++)
        OK(fi_mr_bind(b.open_mr(segments[key].data(), sizeof segments[key],
                                FI_REMOTE_READ | FI_REMOTE_WRITE, key),
                      &arrivals->fid, FI_REMOTE_WRITE));
    fid_cntr *puts = a.add_counter(FI_WRITE);
    fid_cntr *gets = a.add_counter(FI_READ);

    const fi_addr_t to = a.address_of(b);
    for (uint64_t key = 0; key < segments.size(); key++) {
        const uint64_t value = 100 + key, one = 1;
        uint64_t got = 0;
        POST(fi_inject_write(a.ep, &value, 8, to, 16, key));
        OK(fi_cntr_wait(puts, 2 * key + 1, patience_ms));
        CHECK_EQ(segments[key][2], value);
        POST(fi_inject_atomic(a.ep, &one, 1, to, 16, key, FI_UINT64, FI_SUM));
        OK(fi_cntr_wait(arrivals, 2 * key + 2, patience_ms));
        POST(fi_read(a.ep, &got, 8, nullptr, to, 16, key, nullptr));
        OK(fi_cntr_wait(gets, key + 1, patience_ms));
        CHECK_EQ(got, value + 1);
    }
    expect_count(arrivals, 4);
}

TEST(client, adios2_sizes_a_name_by_the_source_address)
{
    const Node a;
    size_t size = a.info->src_addrlen;
    std::vector<char> name(size);
    OK(fi_getname(&a.ep->fid, name.data(), &size));
    CHECK_EQ(size, name.size());
}

TEST(client, aws_ofi_nccl_with_host_memory)
{
    for (const uint64_t caps : {FI_TAGGED | FI_MSG, FI_MSG | FI_RMA}) {
        const Config config{.version = newest_up_to(FI_VERSION(1, 18)),
                            .caps = caps | FI_LOCAL_COMM | FI_REMOTE_COMM,
                            .threading = FI_THREAD_SAFE,
                            .cq_format = FI_CQ_FORMAT_TAGGED,
                            .adjust = [](fi_info &hints) {
                                hints.mode = FI_CONTEXT | FI_CONTEXT2;
                                hints.domain_attr->mr_mode =
                                    basic_mr_mode | FI_MR_LOCAL | FI_MR_HMEM | FI_MR_ENDPOINT;
                                hints.domain_attr->cq_data_size = 4;
                            }};
        Node a(config), b(config);
        CHECK_LE(a.name().size, 56);
        const bool off = false;
        constexpr int cuda_api_permitted = 10;
        CHECK_EQ(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, cuda_api_permitted, &off, sizeof off),
                 -FI_ENOPROTOOPT);
        if (caps & FI_RMA) {
            const Transfer &write = transfer(a, b, Call::writedata, MiB).post();
            CHECK(next_entry(b.rx_cq).data == write.id && write.arrived());
        } else {
            Letter out(MiB, 1), in(MiB);
            out.send(a, b, 1);
            expect_entry(b.rx_cq, &in.receive(b, 1));
            expect_entry(a.tx_cq, &out);
            CHECK(in.holds(1));
        }
    }
}

TEST(client, gasnet)
{
    const Config config{.caps = FI_RMA | FI_MSG | FI_MULTI_RECV,
                        .tx_flags = FI_DELIVERY_COMPLETE,
                        .rx_flags = FI_MULTI_RECV};
    Rank b(config);
    Bytes buffer(64 * KiB);
    OK(fi_recv(b.ep, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, &buffer));

    // One endpoint each for RDMA, requests and replies.
    Node a(config);
    const fi_addr_t to = a.address_of(b);
    for (uint64_t i = 1; i <= 3; i++) {
        fid_ep *ep = a.open_ep();
        OK(fi_ep_bind(ep, &a.av->fid, 0));
        OK(fi_ep_bind(ep, &a.tx_cq->fid, FI_TRANSMIT));
        OK(fi_ep_bind(ep, &a.open_cq()->fid, FI_RECV));
        OK(fi_enable(ep));
        POST(i == 1 ? fi_write(ep, &i, 8, nullptr, to, b.address(), b.key(), ep)
                    : fi_senddata(ep, &i, 8, nullptr, i, to, ep));
        expect_entry(a.tx_cq, ep);
        CHECK_EQ(i == 1 ? b.word : expect_entry(b.rx_cq, &buffer).data, i);
    }
}

// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/verbs/device.hpp"

#include "vcntr/base/log.hpp"

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cstdlib>
#include <span>

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

namespace vcntr {
namespace {

constexpr uint8_t kRnrTimer = 8;    // 0.16 ms
constexpr uint8_t kRnrRetries = 7;  // no limit
constexpr uint8_t kAckTimeout = 15; // 134 ms
constexpr uint8_t kRetries = 6;     // rxe takes 7 for no limit, and would never find a peer dead
/// The highest limit. With none, a request could stay on a shared QP for ever.
constexpr uint8_t kSrdRnrRetries = 6;
constexpr int kMaxReadsInFlight = 16;

class DeviceList {
public:
    explicit DeviceList(const Verbs &verbs)
        : list_(verbs.get_device_list(&count_), verbs.free_device_list)
    {}

    std::span<ibv_device *> devices() const
    {
        return {list_.get(), list_ ? static_cast<size_t>(count_) : 0};
    }

private:
    int count_ = 0;
    std::unique_ptr<ibv_device *, void (*)(ibv_device **)> list_;
};

/// What to add to an error that the limit on locked memory can have caused.
std::string memlock_advice(int error)
{
    rlimit limit{};
    if ((error != ENOMEM && error != EPERM) || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
        limit.rlim_cur == RLIM_INFINITY)
        return "";
    return ". Locked memory is limited to " + std::to_string(limit.rlim_cur / 1024) +
           " KiB: raise `ulimit -l` (memlock in limits.conf, or LimitMEMLOCK under systemd)";
}

[[noreturn]] void fail(const Verbs &verbs, const std::string &device, int error, const char *action)
{
    throw Error(error, "%s: cannot %s: %s%s", device.c_str(), action, fi_strerror(error),
                verbs.host_local ? "" : memlock_advice(error).c_str());
}

ibv_qp_init_attr_ex extend(const ibv_qp_init_attr &attr, ibv_pd *pd)
{
    ibv_qp_init_attr_ex extended{};
    extended.qp_context = attr.qp_context;
    extended.send_cq = attr.send_cq;
    extended.recv_cq = attr.recv_cq;
    extended.srq = attr.srq;
    extended.cap = attr.cap;
    extended.qp_type = attr.qp_type;
    extended.sq_sig_all = attr.sq_sig_all;
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = pd;
    return extended;
}

const char *why_unusable(const ibv_device &device)
{
    if (device.transport_type == IBV_TRANSPORT_IWARP)
        return "it is an iWARP device, whose QPs only rdma_cm can connect";
    // EFA's transport is unspecified.
    const bool known = device.transport_type == IBV_TRANSPORT_IB ||
                       device.transport_type == IBV_TRANSPORT_UNSPECIFIED;
    return known ? nullptr : "its transport is none of InfiniBand, RoCE and EFA";
}

/// shmverbs takes up to three for each peer, and a program can have several domains.
void require_descriptors()
{
    constexpr rlim_t kPerCpu = 8;
    const rlim_t wanted = kPerCpu * sysconf(_SC_NPROCESSORS_CONF);
    if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < wanted)
        throw Error(FI_EMFILE, "shared memory with a peer on each CPU needs `ulimit -n %ju`",
                    uintmax_t{wanted});
}

Owned<ibv_context> open_context(const Device::Name &name)
{
    const Verbs &verbs = *name.verbs;
    const char *text = name.text.c_str();
    if (name.why_unusable)
        throw Error(FI_EOPNOTSUPP, "%s is left out: %s", text, name.why_unusable);
    const DeviceList list(verbs);
    for (ibv_device *device : list.devices()) {
        if (name.text != verbs.get_device_name(device))
            continue;
        // libibverbs would go on to try other paths, and report what is wrong with the last.
        const std::string path = std::string("/dev/infiniband/") + device->dev_name;
        if (!verbs.host_local && eaccess(path.c_str(), R_OK | W_OK) != 0 && errno == EACCES)
            throw Error(FI_EACCES,
                        "%s: cannot open it: this user needs permission to read and write %s", text,
                        path.c_str());
        ibv_context *context = verbs.open_device(device);
        if (!context)
            fail(verbs, name.text, errno != 0 ? errno : EIO, "open it");
        return {context, {verbs.close_device}};
    }
    throw Error(FI_ENODEV, "%s is gone", text);
}

} // namespace

std::vector<Device::Name> Device::list(bool with_embedded)
{
    std::vector<Name> names;
    for (const Verbs *verbs : {Verbs::system(), with_embedded ? Verbs::embedded() : nullptr}) {
        if (!verbs)
            continue;
        const DeviceList list(*verbs);
        for (ibv_device *device : list.devices())
            names.push_back({verbs, verbs->get_device_name(device), why_unusable(*device)});
    }
    return names;
}

void Device::check(int error, const char *action) const
{
    if (error != 0)
        fail(verbs_, name_, error, action);
}

template <class T>
Owned<T> Device::own(T *object, int (*destroy)(T *), const char *action) const
{
    assert(unlocked());
    if (!object)
        check(errno != 0 ? errno : EIO, action);
    return Owned<T>(object, {destroy});
}

Device::Device(const Verbs &verbs, std::string name, Owned<ibv_context> context,
               const Settings &settings)
    : verbs_(verbs), name_(std::move(name)), context_(std::move(context)), limits_(query()),
      efa_(query_efa()), port_(verbs_, context_.get(), limits_.phys_port_cnt, settings),
      service_level_(settings.service_level), traffic_class_(settings.traffic_class)
{
    if (!efa_ && limits_.max_srq == 0)
        throw Error(FI_EOPNOTSUPP,
                    "%s is left out: it has no shared receive queues, and is no EFA that "
                    "libefa.so.1 knows",
                    name_.c_str());
    if (efa_ && !(efa_->device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY))
        throw Error(FI_EOPNOTSUPP,
                    "%s is left out: it cannot limit its retries to a peer that has no receive. "
                    "Upgrade the efa driver and rdma-core",
                    name_.c_str());
    why_no_counters_ = find_counters();
    pd_ = own(verbs_.alloc_pd(context_.get()), verbs_.dealloc_pd, "allocate a protection domain");
}

Device::Device(const Name &name, const Settings &settings, bool host_memory)
    : Device(*name.verbs, name.text, open_context(name), settings)
{
    const bool usual = !verbs_.host_local && settings.counting != Counting::device;
    try {
        if (host_memory && settings.shared_memory.value_or(usual))
            open_nearby(settings);
    } catch (const Error &error) {
        if (settings.shared_memory)
            throw Error(error.code(), "FI_VCNTR_SHARED_MEMORY is yes, but %s", error.what());
        warn(FI_LOG_DOMAIN, "the NIC reaches this host's peers too, because %s", error.what());
    }
}

void Device::open_nearby(Settings settings)
{
    const Verbs *verbs = Verbs::embedded();
    if (!verbs || !verbs->open_companion)
        throw Error(FI_ENODEV, "this version's libshmverbs.so is not beside the provider");
    if (!settings.shared_memory)
        require_descriptors();
    settings.port = settings.gid_index = settings.pkey = std::nullopt;
    std::unique_ptr<Device> nearby(new Device(
        *verbs, "shmverbs0",
        own(verbs->open_companion(), verbs->close_device, "open shmverbs beside it"), settings));
    nearby->twins_pd_ = nearby->own(verbs->alloc_pd(nearby->context()), verbs->dealloc_pd,
                                    "allocate a protection domain");
    nearby->nic_ = this;
    nearby_ = std::move(nearby);
}

ibv_device_attr Device::query() const
{
    ibv_device_attr attr{};
    check(verbs_.query_device(context_.get(), &attr), "query it");
    return attr;
}

std::optional<efadv_device_attr> Device::query_efa() const
{
    efadv_device_attr attr{};
    if (verbs_.efa_query_device &&
        verbs_.efa_query_device(context_.get(), &attr, sizeof(attr)) == 0)
        return attr;
    return std::nullopt;
}

Service Device::service(uint32_t tclass) const
{
    constexpr int kEfaLowLatency = 8;
    const int level = efa_ && tclass == FI_TC_LOW_LATENCY ? kEfaLowLatency : 0;
    const int traffic_class = tclass & FI_TC_DSCP ? fi_tc_dscp_get(tclass) << 2
                                                  : port_.default_traffic_class().value_or(0);
    return {static_cast<uint8_t>(service_level_.value_or(level)),
            static_cast<uint8_t>(traffic_class_.value_or(traffic_class)), !service_level_};
}

std::string Device::describe(int status, uint32_t vendor_err) const
{
    std::string text = verbs_.wc_status_str(static_cast<ibv_wc_status>(status));
    if (efa_ && vendor_err == EFA_VENDOR_ERR_UNREACHABLE)
        text += ": this EFA has never reached that host";
    else if (efa_ && vendor_err == EFA_VENDOR_ERR_UNRESPONSIVE)
        text += ": that host has stopped answering";
    return vendor_err == 0 ? text : text + " (vendor_err " + std::to_string(vendor_err) + ')';
}

bool Device::survives_forks() const
{
    // A library that cannot tell is older than Linux 5.12.
    return verbs_.is_fork_initialized ? verbs_.is_fork_initialized() != IBV_FORK_DISABLED
                                      : std::getenv("RDMAV_FORK_SAFE") != nullptr;
}

bool Device::writes_inline() const
{
    return !efa_ || (writes() && efa_->inline_buf_size_ex > efa_->inline_buf_size);
}

bool Device::has_windows() const
{
    // Soft-RoCE checks a window's key against the bounds of the whole region.
    constexpr uint32_t kRxeVendor = 0xffffff;
    return !efa_ && (limits_.device_cap_flags & IBV_DEVICE_MEM_WINDOW) && limits_.max_mw > 0 &&
           limits_.vendor_id != kRxeVendor;
}

size_t Device::share_of_lockable() const
{
    constexpr unsigned kShare = 4;
    rlimit lockable{};
    if (verbs_.host_local || getrlimit(RLIMIT_MEMLOCK, &lockable) != 0)
        return SIZE_MAX;
    return lockable.rlim_cur / kShare;
}

uint8_t Device::reads_served() const
{
    return std::min(limits_.max_qp_rd_atom, kMaxReadsInFlight);
}

const char *Device::find_counters()
{
    constexpr uint32_t kNeeded =
        IBV_QP_ATTACH_COMP_CNTR_OP_SEND | IBV_QP_ATTACH_COMP_CNTR_OP_RECV |
        IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ | IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE |
        IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ | IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE;
    if (!verbs_.query_comp_cntr_caps)
        return "libibverbs has no completion counters before rdma-core 65";
    ibv_comp_cntr_caps caps{};
    if (verbs_.query_comp_cntr_caps(context_.get(), &caps, sizeof(caps)) != 0 ||
        caps.max_counters == 0)
        return "the device has no completion counters";
    if ((caps.supported_qp_attach_ops & kNeeded) != kNeeded)
        return "the device's completion counters do not count every operation";
    counter_max_ = caps.max_value;
    max_counters_ = caps.max_counters;
    return nullptr;
}

Owned<ibv_mr> Device::register_memory(const void *address, size_t length, int access) const
{
    // Devices refuse an empty region. Nobody can change this byte, and it tells nothing.
    static constinit std::byte stand_in{};
    if (length == 0)
        return register_memory(&stand_in, sizeof(stand_in),
                               access & ~(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ON_DEMAND));

    auto region =
        own(verbs_.reg_mr(pd_.get(), const_cast<void *>(address), length, possible(access)),
            verbs_.dereg_mr, "register memory");
    if (nearby_) {
        const Verbs &verbs = nearby_->verbs_;
        auto twin =
            nearby_->own(verbs.reg_mr_like(nearby_->twins_pd_.get(), region.get(),
                                           possible(access) | (access & IBV_ACCESS_MW_BIND)),
                         verbs.dereg_mr, "register memory, which FI_VCNTR_SHARED_MEMORY=no avoids");
        region.get_deleter() = {verbs_.dereg_mr, verbs.dereg_mr, twin.release()};
    }
    return region;
}

Owned<ibv_mr> Device::register_dmabuf(int dmabuf, uint64_t offset, uint64_t address, size_t length,
                                      int access) const
{
    errno = EOPNOTSUPP;
    return own(verbs_.reg_dmabuf_mr ? verbs_.reg_dmabuf_mr(pd_.get(), offset, length, address,
                                                           dmabuf, possible(access))
                                    : nullptr,
               verbs_.dereg_mr, "register a dmabuf");
}

bool Device::pages_on_demand() const
{
    constexpr uint32_t kNeeded = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE |
                                 IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_SRQ_RECV;
    if (efa_ || verbs_.host_local)
        return !efa_;
    // ibv_query_device_ex() would need libibverbs to be linked.
    const verbs_context *extended = verbs_get_ctx_op(context_.get(), query_device_ex);
    ibv_device_attr_ex attr{};
    return extended &&
           extended->query_device_ex(context_.get(), nullptr, &attr, sizeof(attr)) == 0 &&
           (attr.odp_caps.general_caps & IBV_ODP_SUPPORT) &&
           (attr.odp_caps.per_transport_caps.rc_odp_caps & kNeeded) == kNeeded;
}

int Device::possible(int access) const
{
    return access & ~(reads() ? 0 : IBV_ACCESS_REMOTE_READ) &
           ~(writes() ? 0 : IBV_ACCESS_REMOTE_WRITE) & ~(has_windows() ? 0 : IBV_ACCESS_MW_BIND);
}

Owned<ibv_mw> Device::create_window() const
{
    return own(ibv_alloc_mw(pd_for_rc(), IBV_MW_TYPE_1), ibv_dealloc_mw,
               "allocate a memory window");
}

Owned<ibv_comp_channel> Device::create_channel() const
{
    auto channel = own(verbs_.create_comp_channel(context_.get()), verbs_.destroy_comp_channel,
                       "create a completion channel");
    check(fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0 ? 0 : errno, "set up a completion channel");

    // Old EFAs refuse only a queue that uses it.
    const Owned<ibv_cq> trial(verbs_.create_cq(context_.get(), 1, nullptr, channel.get(), 0),
                              {verbs_.destroy_cq});
    return trial || errno != EOPNOTSUPP ? std::move(channel) : nullptr;
}

Owned<ibv_cq> Device::create_cq(int entries, ibv_comp_channel *channel) const
{
    return own(verbs_.create_cq(context_.get(), entries, nullptr, channel, 0), verbs_.destroy_cq,
               "create a completion queue");
}

Owned<ibv_srq> Device::create_srq(uint32_t depth) const
{
    ibv_srq_init_attr init{nullptr, {depth, 1, 0}};
    return own(verbs_.create_srq(pd_.get(), &init), verbs_.destroy_srq,
               "create a shared receive queue");
}

Owned<ibv_ah> Device::create_ah(const PortAddress &to, Service service) const
{
    ibv_ah_attr attr = port_.route(to, service);
    ibv_ah *ah = verbs_.create_ah(pd_.get(), &attr);
    const bool is_far = !ah && errno == EINVAL && is_srd();
    return own(
        ah, verbs_.destroy_ah,
        is_far ? "create an address handle, for which the peer must be in this availability zone"
               : "create an address handle");
}

uint16_t Device::number_of(ibv_ah *ah) const
{
    efadv_ah_attr attr{};
    check(verbs_.efa_query_ah(ah, &attr, sizeof(attr)), "query an address handle");
    return attr.ahn;
}

Owned<ibv_comp_cntr> Device::create_counter() const
{
    ibv_comp_cntr_init_attr attr{0, IBV_COMP_CNTR_TYPE_WRS, 0};
    return own(verbs_.create_comp_cntr(context_.get(), &attr), verbs_.destroy_comp_cntr,
               "create a completion counter");
}

Owned<ibv_comp_cntr> Device::create_counter(const WordAddress &word) const
{
    ibv_comp_cntr_init_attr attr{0, IBV_COMP_CNTR_TYPE_WRS, 0};
    const bool in_dmabuf = word.dmabuf >= 0;
    ibv_comp_cntr *counter = nullptr;
    errno = EOPNOTSUPP;
    if (efa_ && verbs_.efa_create_comp_cntr) {
        efadv_comp_cntr_init_attr efa{};
        efa.flags = EFADV_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM;
        efadv_memory_location &place = efa.comp_cntr_ext_mem;
        place.type = in_dmabuf ? EFADV_MEMORY_LOCATION_DMABUF : EFADV_MEMORY_LOCATION_VA;
        place.ptr = reinterpret_cast<uint8_t *>(word.address);
        if (in_dmabuf)
            place.dmabuf = {word.offset, word.dmabuf, 0};
        counter = verbs_.efa_create_comp_cntr(context_.get(), &attr, &efa, sizeof(efa));
    } else if (verbs_.shm_create_comp_cntr) {
        const shmverbs_counter_word place{word.address, word.offset, word.dmabuf};
        counter = verbs_.shm_create_comp_cntr(context_.get(), &attr, &place, nullptr);
    } else if (verbs_.rxe_create_comp_cntr) {
        // It refuses another driver's device.
        rxedv_comp_cntr_init_attr rxe{};
        rxe.comp = in_dmabuf ? rxedv_location{RXEDV_LOCATION_DMABUF, word.dmabuf, word.offset,
                                              word.address}
                             : rxedv_location{RXEDV_LOCATION_VA, 0, 0, word.address};
        counter = verbs_.rxe_create_comp_cntr(context_.get(), &attr, &rxe);
    }
    return own(counter, verbs_.destroy_comp_cntr, "place a completion counter in memory");
}

Owned<ibv_qp> Device::create_qp(ibv_qp_init_attr attr, unsigned key) const
{
    auto qp = create_in_reset(attr);
    initialise(qp.get(), key);
    return qp;
}

Owned<ibv_qp> Device::create_in_reset(ibv_qp_init_attr &attr) const
{
    errno = EINVAL; // which bnxt_re does not set when it is asked for too much
    ibv_pd *pd = attr.qp_type == IBV_QPT_RC ? pd_for_rc() : pd_.get();
    return own(verbs_.create_qp(pd, &attr), verbs_.destroy_qp, "create a queue pair");
}

ibv_qp_cap Device::try_qp(ibv_qp_init_attr attr) const
{
    create_in_reset(attr);
    return attr.cap;
}

/// mlx5 puts a short message into its CQ entry, and has the CPU copy it from there.
Owned<ibv_qp> Device::create_qp_for_any_memory(ibv_qp_init_attr attr, unsigned key) const
{
    if (!verbs_.mlx5_is_supported || !verbs_.mlx5_is_supported(context_->device))
        return create_qp(attr, key);
    ibv_qp_init_attr_ex extended = extend(attr, pd_.get());
    mlx5dv_qp_init_attr mlx5{};
    mlx5.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
    mlx5.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    auto qp = own(verbs_.mlx5_create_qp(context_.get(), &extended, &mlx5), verbs_.destroy_qp,
                  "create a queue pair");
    initialise(qp.get(), key);
    return qp;
}

Owned<ibv_qp> Device::create_srd_qp(ibv_cq *cq, ibv_qp_cap cap, Service service) const
{
    ibv_qp_init_attr_ex attr =
        extend({nullptr, cq, cq, nullptr, cap, IBV_QPT_DRIVER, 1}, pd_.get());
    attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attr.send_ops_flags =
        IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
        (reads() ? IBV_QP_EX_WITH_RDMA_READ : 0) |
        (writes() ? IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM : 0);

    efadv_qp_init_attr efa{};
    efa.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD;
    efa.flags = writes_inline() ? EFADV_QP_FLAGS_INLINE_WRITE : 0;
    efa.sl = service.level;
    ibv_qp *qp = verbs_.efa_create_qp(context_.get(), &attr, &efa, sizeof(efa));
    // Older devices and libraries have no service levels.
    if (!qp && errno != ENOMEM && service.is_hint && service.level != 0)
        return create_srd_qp(cq, cap);
    return own(qp, verbs_.destroy_qp, "create a queue pair");
}

void Device::initialise(ibv_qp *qp, unsigned key) const
{
    ibv_qp_attr place{};
    place.port_num = port_.number();
    place.pkey_index = port_.pkey_index();
    place.qkey = place.qp_access_flags = key;
    modify(qp, IBV_QPS_INIT, place,
           IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (qp->qp_type == IBV_QPT_RC ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY));
}

void Device::attach(ibv_qp *qp, ibv_comp_cntr *counter, uint32_t operations) const
{
    ibv_qp_attach_comp_cntr_attr attr{0, operations};
    check(verbs_.qp_attach_comp_cntr(qp, counter, &attr), "attach a completion counter");
}

void Device::start(ibv_qp *qp) const
{
    ibv_qp_attr attr{};
    attr.rnr_retry = kSrdRnrRetries;
    modify(qp, IBV_QPS_RTR, {}, 0);
    modify(qp, IBV_QPS_RTS, attr, IBV_QP_SQ_PSN | (efa_ ? IBV_QP_RNR_RETRY : 0));
}

void Device::connect(ibv_qp *qp, const PortAddress &to, Service service, uint32_t qpn, uint32_t psn,
                     int reads) const
{
    ibv_qp_attr attr{};
    attr.ah_attr = port_.route(to, service);
    attr.path_mtu = std::min(to.mtu, port_.address().mtu);
    attr.dest_qp_num = qpn;
    attr.rq_psn = attr.sq_psn = psn;
    attr.max_dest_rd_atomic = reads_served();
    attr.max_rd_atomic = std::min(limits_.max_qp_init_rd_atom, reads);
    attr.min_rnr_timer = kRnrTimer;
    attr.timeout = kAckTimeout;
    attr.retry_cnt = kRetries;
    attr.rnr_retry = kRnrRetries;
    modify(qp, IBV_QPS_RTR, attr,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    modify(qp, IBV_QPS_RTS, attr,
           IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC);
}

bool Device::is_ready(ibv_qp *qp) const
{
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    return verbs_.query_qp(qp, &attr, IBV_QP_STATE, &init) == 0 && attr.qp_state == IBV_QPS_RTS;
}

void Device::restart(ibv_qp *qp, uint32_t qkey) const
{
    modify(qp, IBV_QPS_RESET, {}, 0);
    initialise(qp, qkey);
    start(qp);
}

void Device::stop(ibv_qp *qp) const
{
    modify(qp, IBV_QPS_ERR, {}, 0);
}

void Device::modify(ibv_qp *qp, ibv_qp_state state, ibv_qp_attr attr, int mask) const
{
    assert(unlocked() || state == IBV_QPS_ERR); // see Chores::add_or_do()
    attr.qp_state = state;
    check(verbs_.modify_qp(qp, &attr, mask | IBV_QP_STATE), "change a queue pair's state");
}

} // namespace vcntr

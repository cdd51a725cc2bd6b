// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/info.hpp"

#include "util/setting.hpp"
#include "vcntr/api/domain.hpp"
#include "vcntr/api/gpu_access.hpp"
#include "vcntr/api/nic.hpp"
#include "vcntr/base/roomy_stack.hpp"
#include "vcntr/endpoint/rx_context.hpp"
#include "vcntr/gpu/driver.hpp"
#include "vcntr/naming/ends.hpp"
#include "vcntr/transport/select/select.hpp"

#include <cstdlib>
#include <cstring>
#include <sstream>

namespace vcntr::api {
namespace {

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

constexpr uint64_t kReach = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr uint64_t kMessages = FI_MSG | FI_TAGGED;
constexpr uint64_t kKeyed = FI_RMA | FI_ATOMIC;
constexpr uint64_t kKeyedDirections = FI_READ | FI_WRITE | kRemoteDirections;
constexpr uint64_t kTwoWayCaps = kMessages | kKeyed | FI_TRIGGER | FI_HMEM;
constexpr uint64_t kTransmitCaps = kTwoWayCaps | kTransmitDirections | FI_FENCE | FI_NAMED_RX_CTX;
constexpr uint64_t kReceiveCaps = kTwoWayCaps | FI_RECV | kRemoteDirections | FI_RMA_EVENT |
                                  FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
constexpr uint64_t kCaps = kTransmitCaps | kReceiveCaps | kReach;

constexpr uint64_t kOrders = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                             FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
/// These can make operations wait, and so hold only if they are asked for.
constexpr uint64_t kFurtherOrders = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR |
                                    FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAR | FI_ORDER_SAW |
                                    FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |
                                    FI_ORDER_RMA_WAW;
/// 64 fields of one bit each, which suits any use.
constexpr uint64_t kTagFormat = 0xaaaaaaaaaaaaaaaa;

constexpr int kBasicMode = 1;            // FI_MR_BASIC, the deprecated name of kBasicModes
constexpr int kScalableMode = 2;         // FI_MR_SCALABLE, that of none of them
constexpr uint32_t kProtocol = 1U << 31; // provider-specific
constexpr unsigned kControlUnified = 3;  // FI_PROGRESS_CONTROL_UNIFIED, which 1.17's headers lack
constexpr size_t kMaxDepth = size_t{1} << 16;
constexpr size_t kMaxEndpoints = 512;
constexpr size_t kCqDataSize = sizeof(uint32_t);

/// The end of fi_domain_attr as of libfabric 2.5, which the headers of 1.17 do not have.
struct DomainAttrTail {
    uint32_t tclass;
    size_t max_ep_auth_key;
    uint32_t max_group_id;
    uint64_t max_cntr_value;
    uint64_t max_err_cntr_value;
};

/// As much of that as the running libfabric has. It converts the hints of older programs.
DomainAttrTail tail_of(const fi_domain_attr *attr)
{
    const size_t size =
        FI_VERSION_GE(fi_version(), FI_VERSION(2, 0))    ? offsetof(DomainAttrTail, max_cntr_value)
        : FI_VERSION_GE(fi_version(), FI_VERSION(1, 20)) ? offsetof(DomainAttrTail, max_group_id)
                                                         : 0;
    DomainAttrTail tail{};
    if (attr)
        std::memcpy(&tail, reinterpret_cast<const char *>(attr) + offsetof(fi_domain_attr, tclass),
                    size);
    return tail;
}

/// Collects the attributes that ask for too much.
class Limits {
public:
    void at_most(const char *name, uint64_t asked, uint64_t limit)
    {
        if (asked > limit)
            fail(name) << " is " << asked << ", above the limit of " << limit;
    }
    void among(const char *name, uint64_t asked, uint64_t offered)
    {
        if (asked & ~offered)
            fail(name) << " has unsupported bits 0x" << std::hex << (asked & ~offered) << std::dec;
    }
    void unset_or(const char *name, uint64_t asked, uint64_t offered)
    {
        if (asked != 0 && asked != offered)
            fail(name) << " is " << asked << ", and only " << offered << " is supported";
    }
    void is_tclass(const char *name, uint32_t asked)
    {
        constexpr uint32_t kLastDscp = 63;
        if (asked != FI_TC_UNSPEC && (asked < FI_TC_DSCP || asked > FI_TC_DSCP + kLastDscp) &&
            (asked < FI_TC_LABEL || asked > FI_TC_NETWORK_CTRL))
            fail(name) << " is " << asked << ", which is no class and no DSCP up to " << kLastDscp;
    }

    std::string text() const { return text_.str(); }

private:
    std::ostream &fail(const char *name)
    {
        return text_ << (text_.tellp() > 0 ? "; " : "") << name;
    }

    std::ostringstream text_;
};

/// The hints, with an empty structure for any that is missing.
struct Wishes {
    explicit Wishes(const fi_info *hints)
    {
        domain.mr_mode = kBasicModes;
        if (!hints)
            return;
        caps = hints->caps;
        tx = hints->tx_attr ? *hints->tx_attr : tx;
        ep = hints->ep_attr ? *hints->ep_attr : ep;
        rx = hints->rx_attr ? *hints->rx_attr : rx;
        domain = hints->domain_attr ? *hints->domain_attr : domain;
        fabric = hints->fabric_attr ? *hints->fabric_attr : fabric;
    }

    uint64_t caps = 0;
    fi_tx_attr tx{};
    fi_rx_attr rx{};
    fi_ep_attr ep{};
    fi_domain_attr domain{};
    fi_fabric_attr fabric{};
};

/// The mr_mode for RMA. Each of kBasicModes that the application accepts spares the provider work.
int rma_mode(uint32_t version, int accepted)
{
    if (accepted == kBasicMode || (FI_VERSION_LT(version, FI_VERSION(1, 5)) && accepted == 0))
        return kBasicMode;
    return accepted == kScalableMode ? kScalableMode : accepted & kBasicModes;
}

/// Whether a list of providers, such as "tcp,vcntr", asks for this one.
bool names_vcntr(const char *providers)
{
    const std::string list = util::normalised(providers);
    return !list.starts_with('^') && list.find(kProviderName) != std::string::npos;
}

char *duplicate(const void *bytes, size_t size)
{
    void *copy = std::malloc(size);
    if (!copy)
        throw std::bad_alloc();
    return static_cast<char *>(std::memcpy(copy, bytes, size));
}

char *duplicate(const std::string &text)
{
    return duplicate(text.c_str(), text.size() + 1);
}

template <class T>
T or_else(T wish, T fallback)
{
    return wish != T{} ? wish : fallback;
}

void describe_endpoint(fi_info &info, const Wishes &wishes, const Device &device)
{
    fi_tx_attr &tx = *info.tx_attr;
    tx.caps = info.caps & kTransmitCaps;
    tx.op_flags = wishes.tx.op_flags;
    tx.msg_order = kOrders | wishes.tx.msg_order | wishes.rx.msg_order;
    tx.tclass = wishes.tx.tclass;
    tx.inject_size = kInjectSize;
    tx.size = or_else(wishes.tx.size, kDefaultDepth);
    tx.iov_limit = tx.rma_iov_limit = kIovLimit;

    fi_rx_attr &rx = *info.rx_attr;
    rx.caps = info.caps & kReceiveCaps;
    rx.op_flags = wishes.rx.op_flags;
    rx.msg_order = tx.msg_order;
    rx.size = or_else(wishes.rx.size, kDefaultDepth);
    rx.iov_limit = kIovLimit;

    fi_ep_attr &ep = *info.ep_attr;
    ep.type = FI_EP_RDM;
    ep.protocol = kProtocol;
    ep.protocol_version = kWireVersion;
    ep.max_msg_size = max_transfer(device);
    // Each order holds for the data of any operation that there can be.
    ep.max_order_raw_size = ep.max_order_war_size = ep.max_order_waw_size = std::max(
        {tx.msg_order & kFurtherOrders ? ep.max_msg_size : kInjectSize,
         wishes.ep.max_order_raw_size, wishes.ep.max_order_war_size, wishes.ep.max_order_waw_size});
    ep.mem_tag_format = info.caps & FI_TAGGED ? or_else(wishes.ep.mem_tag_format, kTagFormat) : 0;
    ep.tx_ctx_cnt = or_else<size_t>(wishes.ep.tx_ctx_cnt, 1);
    ep.rx_ctx_cnt = or_else<size_t>(wishes.ep.rx_ctx_cnt, 1);
}

size_t max_endpoints(const Device &device)
{
    return std::min(kMaxEndpoints, most_ifaces(device, !device.why_no_counters()));
}

size_t max_contexts(const Device &device)
{
    return std::min<size_t>(kMaxContexts, max_endpoints(device));
}

/// The part of context_attr() that is the same for both directions.
template <class Attr>
Attr narrowed(uint64_t caps, uint64_t half, uint64_t flags, Attr whole, const Attr *asked)
{
    constexpr uint64_t kPrimary = kTwoWayCaps | kDirections | FI_DIRECTED_RECV;
    whole.caps = caps & half;
    whole.msg_order |= kOrders;
    whole.size = or_else(whole.size, kDefaultDepth);
    whole.iov_limit = kIovLimit;
    if (!asked)
        return whole;
    Limits limits;
    limits.among("caps", asked->caps, caps | (kCaps & ~kPrimary));
    limits.among("op_flags", asked->op_flags, flags);
    limits.among("msg_order", asked->msg_order, whole.msg_order);
    limits.among("comp_order", asked->comp_order, 0);
    limits.at_most("size", asked->size, whole.size);
    limits.at_most("iov_limit", asked->iov_limit, kIovLimit);
    if constexpr (std::is_same_v<Attr, fi_tx_attr>) {
        limits.at_most("inject_size", asked->inject_size, kInjectSize);
        limits.at_most("rma_iov_limit", asked->rma_iov_limit, kIovLimit);
        limits.unset_or("tclass", asked->tclass, whole.tclass);
    }
    if (!limits.text().empty())
        throw Error(FI_EINVAL, "a context has no more than its scalable endpoint: %s",
                    limits.text().c_str());
    if (asked->caps != 0)
        whole.caps &= implied_caps(asked->caps) | ~kPrimary;
    whole.op_flags = asked->op_flags;
    return whole;
}

void describe_domain(fi_domain_attr &domain, const fi_domain_attr &wish, const Device &device)
{
    domain.name = duplicate(device.name());
    domain.domain = wish.domain;
    domain.caps = kReach;
    domain.threading = or_else(wish.threading, FI_THREAD_SAFE);
    domain.control_progress = or_else(wish.control_progress, FI_PROGRESS_AUTO);
    domain.data_progress = or_else(wish.data_progress, FI_PROGRESS_MANUAL);
    domain.resource_mgmt = FI_RM_ENABLED;
    domain.av_type = wish.av_type;
    domain.max_err_data = std::max(wish.max_err_data, kMaxErrorData);
    domain.tclass = wish.tclass;
    domain.cq_data_size = kCqDataSize;
    domain.cq_cnt = domain.cntr_cnt = kMaxObjects;
    domain.ep_cnt = domain.tx_ctx_cnt = domain.rx_ctx_cnt = max_endpoints(device);
    domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = max_contexts(device);
    domain.max_ep_stx_ctx = domain.ep_cnt;
    domain.mr_iov_limit = 1;
    domain.mr_cnt = device.limits().max_mr;

    // The running libfabric has allocated the structure, so its version says how long that is.
    if (FI_VERSION_GE(fi_version(), FI_VERSION(2, 5))) {
        const DomainAttrTail tail{wish.tclass, 0, 0, UINT64_MAX, UINT64_MAX};
        std::memcpy(reinterpret_cast<char *>(&domain) + offsetof(fi_domain_attr, tclass), &tail,
                    sizeof(tail));
    }
}

Info describe(const Device &device, const Wishes &wishes, uint64_t caps, int mr_mode)
{
    Info info(fi_allocinfo(), fi_freeinfo);
    if (!info)
        throw std::bad_alloc();
    info->caps = within(device, caps);
    describe_endpoint(*info, wishes, device);
    describe_domain(*info->domain_attr, wishes.domain, device);
    info->domain_attr->mr_mode = mr_mode | (caps & FI_HMEM ? FI_MR_HMEM : 0);
    info->domain_attr->mr_key_size = key_size(modes_of(*info), wishes.domain.mr_key_size);
    info->nic = new Nic(device);
    info->fabric_attr->fabric = wishes.fabric.fabric;
    info->fabric_attr->name = duplicate(kProviderName);
    return info;
}

void describe_ends(fi_info &info, const Ends &ends)
{
    info.src_addr = duplicate(&ends.source, sizeof(ends.source));
    info.src_addrlen = sizeof(ends.source);
    info.dest_addr = ends.destination ? duplicate(&*ends.destination, sizeof(Address)) : nullptr;
    info.dest_addrlen = ends.destination ? sizeof(Address) : 0;
}

int list_offers(uint32_t version, const fi_info *hints, const std::function<Ends()> &find_ends,
                fi_info **list)
{
    const auto rule_out = [](const std::string &why) {
        inform(FI_LOG_CORE, "ruled out: %s", why.c_str());
        return -FI_ENODATA;
    };
    if (const std::string why = hints ? mismatch(*hints) : ""; !why.empty())
        return rule_out(why);
    const Wishes wishes(hints);
    if (wishes.fabric.name && std::strcmp(wishes.fabric.name, kProviderName) != 0)
        return rule_out("fabric_attr->name is not vcntr");

    if (wishes.fabric.fabric && !Fabric::of(&wishes.fabric.fabric->fid))
        return rule_out("fabric_attr->fabric is another provider's");
    const Domain *opened = wishes.domain.domain ? Domain::of(&wishes.domain.domain->fid) : nullptr;
    if (wishes.domain.domain && !opened)
        return rule_out("domain_attr->domain is another provider's");

    const int mode = rma_mode(version, wishes.domain.mr_mode);
    // A context's must be among the endpoint's, but programs name some only there.
    const uint64_t asked = wishes.caps | wishes.tx.caps | wishes.rx.caps;
    if ((asked & FI_HMEM) && !(wishes.domain.mr_mode & FI_MR_HMEM))
        return rule_out("caps has FI_HMEM, for which domain_attr->mr_mode needs FI_MR_HMEM");
    if (const char *why = asked & FI_HMEM ? gpu::why_absent() : nullptr)
        return rule_out(std::string("caps has FI_HMEM, but ") + why);
    const uint64_t caps = implied_caps(implied_caps(wishes.caps) | asked);

    // Installing vcntr must not take a job on several hosts away from a provider that can run it.
    const Settings settings;
    const bool named = !settings.device.empty() || names_vcntr(wishes.fabric.prov_name) ||
                       names_vcntr(std::getenv("FI_PROVIDER"));

    Info first(nullptr, fi_freeinfo);
    fi_info *last = nullptr;
    bool found = false;
    for (const Device::Name &name : Device::list(named)) {
        if (!settings.device.empty() && util::normalised(name.text) != settings.device)
            continue;
        found = true;
        if ((wishes.domain.name && name.text != wishes.domain.name) ||
            (opened && name.text != opened->device().name())) {
            rule_out("domain_attr->name or domain_attr->domain is not " + name.text);
            continue;
        }
        try {
            const Device device(name, settings);
            require_counters(device, settings);
            if (const std::string why = hints ? mismatch(*hints, device) : ""; !why.empty()) {
                rule_out(why);
                continue;
            }
            if (const std::string why = asked & FI_HMEM ? why_no_gpu_memory(device) : "";
                !why.empty()) {
                rule_out("caps has FI_HMEM, but " + why);
                continue;
            }
            const bool keyed =
                (within(device, caps) & kKeyed) || mode == kBasicMode || mode == kScalableMode;
            Info info = describe(device, wishes, caps, keyed ? mode : 0);
            if (last)
                last = last->next = info.release();
            else
                last = (first = std::move(info)).get();
        } catch (const Error &) {
            report_exception(FI_LOG_CORE);
        }
    }
    if (!found && !settings.device.empty())
        throw Error(FI_ENODATA, "FI_VCNTR_DEVICE is \"%s\", and there is no such device",
                    settings.device.c_str());
    if (!first)
        return rule_out(named ? "no device fits"
                              : "there is no RDMA device, and shmverbs is offered only when vcntr "
                                "is asked for by name");
    // Only now, since a name server can take long, and most calls are for other providers.
    try {
        const Ends ends = find_ends();
        for (fi_info *info = first.get(); info; info = info->next)
            describe_ends(*info, ends);
    } catch (const Error &error) {
        return rule_out(error.what());
    }
    *list = first.release();
    return 0;
}

} // namespace

Atomic atomic_of(Atomic::Family family, const fi_datatype &datatype, const fi_op &op)
{
    const auto narrow = [](unsigned value) { return static_cast<uint8_t>(std::min(value, 255U)); };
    return {family, narrow(number(op)), narrow(number(datatype))};
}

uint64_t implied_caps(uint64_t asked)
{
    uint64_t caps = asked == 0 ? kCaps & ~FI_HMEM : asked | kReach | FI_FENCE;
    if (!(caps & (kMessages | kKeyed)))
        caps |= kMessages | kKeyed;
    // A kind of transfer for which no direction is named has them all.
    for (const auto &[kind, directions] :
         {std::pair<uint64_t, uint64_t>{kMessages, FI_SEND | FI_RECV},
          {kKeyed, kKeyedDirections}}) {
        if (!(caps & kind))
            caps &= ~directions;
        else if (!(caps & directions))
            caps |= directions;
    }
    return caps;
}

int modes_of(const fi_info &info)
{
    const int mode = info.domain_attr ? info.domain_attr->mr_mode : kBasicModes;
    return mode == kBasicMode || !(info.caps & kKeyed) ? kBasicModes : mode & kBasicModes;
}

size_t key_size(int modes, size_t wish)
{
    return std::max(wish, modes & FI_MR_PROV_KEY ? sizeof(uint32_t) : sizeof(uint64_t));
}

std::string mismatch(const fi_info &hints)
{
    const auto [caps, tx, rx, ep, domain, fabric] = Wishes(&hints);
    Limits limits;
    limits.among("caps", caps, kCaps);
    limits.at_most("addr_format", hints.addr_format, FI_FORMAT_UNSPEC);

    limits.among("tx_attr->caps", tx.caps, kCaps);
    limits.among("tx_attr->op_flags", tx.op_flags, kTransmitFlags);
    limits.among("tx_attr->msg_order", tx.msg_order, kOrders | kFurtherOrders);
    limits.among("tx_attr->comp_order", tx.comp_order, 0);
    limits.at_most("tx_attr->inject_size", tx.inject_size, kInjectSize);
    limits.at_most("tx_attr->size", tx.size, kMaxDepth);
    limits.at_most("tx_attr->iov_limit", tx.iov_limit, kIovLimit);
    limits.at_most("tx_attr->rma_iov_limit", tx.rma_iov_limit, kIovLimit);

    limits.is_tclass("tx_attr->tclass", tx.tclass);
    limits.among("rx_attr->caps", rx.caps, kCaps);
    limits.among("rx_attr->op_flags", rx.op_flags, kReceiveFlags);
    limits.among("rx_attr->msg_order", rx.msg_order, kOrders | kFurtherOrders);
    limits.among("rx_attr->comp_order", rx.comp_order, 0);
    limits.at_most("rx_attr->size", rx.size, RxContext::kMaxReceives);
    limits.at_most("rx_attr->iov_limit", rx.iov_limit, kIovLimit);

    limits.unset_or("ep_attr->type", number(ep.type), FI_EP_RDM);
    limits.unset_or("ep_attr->protocol", ep.protocol, kProtocol);
    limits.at_most("ep_attr->protocol_version", ep.protocol_version, kWireVersion);
    limits.at_most("ep_attr->max_msg_size", ep.max_msg_size, kMaxTransfer);
    limits.at_most("ep_attr->auth_key_size", ep.auth_key_size, 0);

    limits.among("domain_attr->caps", domain.caps, kReach);
    limits.at_most("domain_attr->threading", number(domain.threading), FI_THREAD_ENDPOINT);
    limits.at_most("domain_attr->control_progress", number(domain.control_progress),
                   kControlUnified);
    limits.at_most("domain_attr->data_progress", number(domain.data_progress), kControlUnified);
    limits.at_most("domain_attr->resource_mgmt", number(domain.resource_mgmt), FI_RM_ENABLED);
    limits.at_most("domain_attr->av_type", number(domain.av_type), FI_AV_TABLE);
    limits.at_most("domain_attr->mr_key_size", domain.mr_key_size, sizeof(uint64_t));
    limits.at_most("domain_attr->cq_data_size", domain.cq_data_size, kCqDataSize);
    limits.at_most("domain_attr->cq_cnt", domain.cq_cnt, kMaxObjects);
    limits.at_most("domain_attr->cntr_cnt", domain.cntr_cnt, kMaxObjects);
    limits.at_most("domain_attr->max_ep_srx_ctx", domain.max_ep_srx_ctx, 0);
    limits.at_most("domain_attr->mr_iov_limit", domain.mr_iov_limit, 1);
    limits.at_most("domain_attr->auth_key_size", domain.auth_key_size, 0);
    limits.is_tclass("domain_attr->tclass", domain.tclass);
    const DomainAttrTail tail = tail_of(hints.domain_attr);
    limits.at_most("domain_attr->max_ep_auth_key", tail.max_ep_auth_key, 0);
    limits.at_most("domain_attr->max_group_id", tail.max_group_id, 0);
    limits.at_most("handle", hints.handle != nullptr ? 1 : 0, 0);
    return limits.text();
}

uint64_t within(const Device &device, uint64_t caps)
{
    if (!device.reads())
        caps &= ~(FI_READ | FI_REMOTE_READ | FI_HMEM);
    if (!device.writes())
        caps &= ~(FI_WRITE | FI_REMOTE_WRITE);
    return device.reads() || device.writes() ? caps : caps & ~(kKeyed | FI_RMA_EVENT);
}

size_t max_transfer(const Device &device)
{
    // The receiver of a longer message reads it.
    return device.reads() ? kMaxTransfer : wire::kEagerLimit;
}

std::string mismatch(const fi_info &hints, const Device &device)
{
    const Wishes wishes(&hints);
    Limits limits;
    // Asking for a kind of transfer is asking for its directions, but asking for none is not.
    const uint64_t asked = hints.caps & kKeyed ? implied_caps(hints.caps) : hints.caps;
    limits.among("caps", asked, within(device, kCaps));
    limits.among("tx_attr->caps", wishes.tx.caps, within(device, kCaps));
    limits.among("rx_attr->caps", wishes.rx.caps, within(device, kCaps));
    limits.at_most("ep_attr->max_msg_size", wishes.ep.max_msg_size, max_transfer(device));
    limits.at_most("domain_attr->ep_cnt", wishes.domain.ep_cnt, max_endpoints(device));
    limits.at_most("domain_attr->tx_ctx_cnt", wishes.domain.tx_ctx_cnt, max_endpoints(device));
    limits.at_most("domain_attr->rx_ctx_cnt", wishes.domain.rx_ctx_cnt, max_endpoints(device));
    const size_t contexts = max_contexts(device);
    if (wishes.ep.tx_ctx_cnt != FI_SHARED_CONTEXT)
        limits.at_most("ep_attr->tx_ctx_cnt", wishes.ep.tx_ctx_cnt, contexts);
    limits.at_most("ep_attr->rx_ctx_cnt", wishes.ep.rx_ctx_cnt, contexts);
    limits.at_most("domain_attr->max_ep_tx_ctx", wishes.domain.max_ep_tx_ctx, contexts);
    limits.at_most("domain_attr->max_ep_rx_ctx", wishes.domain.max_ep_rx_ctx, contexts);
    limits.at_most("domain_attr->max_ep_stx_ctx", wishes.domain.max_ep_stx_ctx,
                   max_endpoints(device));
    limits.at_most("domain_attr->mr_cnt", wishes.domain.mr_cnt, device.limits().max_mr);
    return limits.text().empty() ? "" : "on " + device.name() + ", " + limits.text();
}

void require_met(const fi_info &info, const Device &device, const char *what)
{
    for (const std::string &why : {mismatch(info), mismatch(info, device)})
        if (!why.empty())
            throw Error(FI_EINVAL, "cannot open %s: %s", what, why.c_str());
}

fi_tx_attr context_attr(uint64_t caps, const fi_tx_attr &whole, const fi_tx_attr *asked)
{
    fi_tx_attr granted = narrowed(caps, kTransmitCaps, kTransmitFlags, whole, asked);
    granted.inject_size = kInjectSize;
    granted.rma_iov_limit = kIovLimit;
    return granted;
}

fi_rx_attr context_attr(uint64_t caps, const fi_rx_attr &whole, const fi_rx_attr *asked)
{
    return narrowed(caps, kReceiveCaps, kReceiveFlags, whole, asked);
}

void require_counters(const Device &device, const Settings &settings)
{
    if (settings.counting == Counting::device && device.why_no_counters())
        throw Error(FI_EOPNOTSUPP, "%s: FI_VCNTR_COUNTERS is device, but %s", device.name().c_str(),
                    device.why_no_counters());
}

int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
             const fi_info *hints, fi_info **list) noexcept
try {
    int result = 0;
    on_roomy_stack([&] {
        result = list_offers(
            version, hints, [&] { return Ends(node, service, flags, hints); }, list);
    });
    return result;
} catch (const std::exception &) {
    return report_exception(FI_LOG_CORE);
}

} // namespace vcntr::api

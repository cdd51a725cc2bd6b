// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/verbs/verbs.hpp"

#include "vcntr/base/log.hpp"

#include <optional>

#include <dlfcn.h>

namespace vcntr {
namespace {

/// The library stays loaded: its devices' threads and objects can outlive the provider's.
std::optional<Verbs> load(const std::string &path, bool host_local)
{
    void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        (host_local ? warn : inform)(FI_LOG_CORE, "%s", dlerror());
        return std::nullopt;
    }
    const char *missing = nullptr;
    const auto find = [&]<class Function>(Function &slot, const char *name) {
        slot = reinterpret_cast<Function>(library ? dlsym(library, name) : nullptr);
        missing = slot ? missing : name;
    };

    Verbs verbs{};
    verbs.host_local = host_local;
    find(verbs.get_device_list, "ibv_get_device_list");
    find(verbs.free_device_list, "ibv_free_device_list");
    find(verbs.get_device_name, "ibv_get_device_name");
    find(verbs.open_device, "ibv_open_device");
    find(verbs.close_device, "ibv_close_device");
    find(verbs.query_device, "ibv_query_device");
    find(verbs.query_port_compat, "ibv_query_port");
    find(verbs.query_gid, "ibv_query_gid");
    find(verbs.query_pkey, "ibv_query_pkey");
    find(verbs.get_async_event, "ibv_get_async_event");
    find(verbs.ack_async_event, "ibv_ack_async_event");
    find(verbs.event_type_str, "ibv_event_type_str");
    find(verbs.alloc_pd, "ibv_alloc_pd");
    find(verbs.dealloc_pd, "ibv_dealloc_pd");
    find(verbs.reg_mr, "ibv_reg_mr");
    find(verbs.dereg_mr, "ibv_dereg_mr");
    find(verbs.create_comp_channel, "ibv_create_comp_channel");
    find(verbs.destroy_comp_channel, "ibv_destroy_comp_channel");
    find(verbs.create_cq, "ibv_create_cq");
    find(verbs.destroy_cq, "ibv_destroy_cq");
    find(verbs.get_cq_event, "ibv_get_cq_event");
    find(verbs.ack_cq_events, "ibv_ack_cq_events");
    find(verbs.wc_status_str, "ibv_wc_status_str");
    find(verbs.create_srq, "ibv_create_srq");
    find(verbs.destroy_srq, "ibv_destroy_srq");
    find(verbs.create_ah, "ibv_create_ah");
    find(verbs.destroy_ah, "ibv_destroy_ah");
    find(verbs.create_qp, "ibv_create_qp");
    find(verbs.modify_qp, "ibv_modify_qp");
    find(verbs.query_qp, "ibv_query_qp");
    find(verbs.destroy_qp, "ibv_destroy_qp");
    find(verbs.qp_to_qp_ex, "ibv_qp_to_qp_ex");
    if (missing) {
        warn(FI_LOG_CORE, "%s has no %s", path.c_str(), missing);
        return std::nullopt;
    }

    find(verbs.query_comp_cntr_caps, "_ibv_query_comp_cntr_caps");
    find(verbs.create_comp_cntr, "ibv_create_comp_cntr");
    find(verbs.destroy_comp_cntr, "ibv_destroy_comp_cntr");
    find(verbs.qp_attach_comp_cntr, "ibv_qp_attach_comp_cntr");
    find(verbs.read_comp_cntr, "ibv_read_comp_cntr");
    find(verbs.inc_comp_cntr, "ibv_inc_comp_cntr");
    if (missing)
        verbs.query_comp_cntr_caps = nullptr;
    find(verbs.shm_create_comp_cntr, "shmverbs_create_comp_cntr");
    find(verbs.req_notify_comp_cntr, "shmverbs_req_notify_comp_cntr");
    find(verbs.query_peer, "shmverbs_query_peer");
    find(verbs.flush_request, "shmverbs_flush_request");
    find(verbs.open_companion, "shmverbs_open_companion");
    find(verbs.reg_mr_like, "shmverbs_reg_mr_like");
    find(verbs.defer_yields, "shmverbs_defer_yields");
    find(verbs.yield, "shmverbs_yield");
    find(verbs.hurry, "shmverbs_hurry");
    find(verbs.reg_dmabuf_mr, "ibv_reg_dmabuf_mr");
    find(verbs.query_gid_ex, "_ibv_query_gid_ex");
    find(verbs.is_fork_initialized, "ibv_is_fork_initialized");
    find(verbs.query_port_speed, "ibv_query_port_speed");

    // shmverbs has in one library what each driver has in its own.
    const auto turn_to = [&](const char *driver) {
        library = host_local ? library : dlopen(driver, RTLD_NOW | RTLD_LOCAL);
    };
    turn_to("libmlx5.so.1");
    find(verbs.mlx5_is_supported, "mlx5dv_is_supported");
    find(verbs.mlx5_create_qp, "mlx5dv_create_qp");

    turn_to("libefa.so.1");
    missing = nullptr;
    find(verbs.efa_query_device, "efadv_query_device");
    find(verbs.efa_query_ah, "efadv_query_ah");
    find(verbs.efa_create_qp, "efadv_create_qp_ex");
    if (missing)
        verbs.efa_query_device = nullptr;
    find(verbs.efa_create_comp_cntr, "efadv_create_comp_cntr");

    turn_to("librxe.so.1");
    find(verbs.rxe_create_comp_cntr, "rxedv_create_comp_cntr");
    if (!host_local)
        find(verbs.req_notify_comp_cntr, "rxedv_req_notify_comp_cntr");
    return verbs;
}

} // namespace

const Verbs *Verbs::system()
{
    static const std::optional<Verbs> verbs = load("libibverbs.so.1", false);
    return verbs ? &*verbs : nullptr;
}

const Verbs *Verbs::embedded()
{
    static const std::optional<Verbs> verbs = [] {
        Dl_info self{};
        dladdr(&provider, &self);
        const std::string own = self.dli_fname;
        const std::string path = own.substr(0, own.rfind('/') + 1) + "libshmverbs.so";
        return load(path, true);
    }();
    return verbs ? &*verbs : nullptr;
}

} // namespace vcntr

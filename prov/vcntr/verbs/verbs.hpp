// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "compat/efadv.h"
#include "compat/rxedv.h"

#include <infiniband/shmverbs.h>

struct mlx5dv_qp_init_attr;

namespace vcntr {

/// The functions of a verbs library. Posting and polling go through the context, as always.
struct Verbs {
    /// The system's libibverbs, or null if there is none.
    static const Verbs *system();
    /// shmverbs, from beside the provider, or null if it is not there.
    static const Verbs *embedded();

    decltype(&ibv_get_device_list) get_device_list;
    decltype(&ibv_free_device_list) free_device_list;
    decltype(&ibv_get_device_name) get_device_name;
    decltype(&ibv_open_device) open_device;
    decltype(&ibv_close_device) close_device;
    decltype(&ibv_query_device) query_device;
    decltype(&ibv_query_port) query_port_compat;
    decltype(&ibv_query_gid) query_gid;
    decltype(&ibv_query_pkey) query_pkey;
    decltype(&ibv_get_async_event) get_async_event;
    decltype(&ibv_ack_async_event) ack_async_event;
    decltype(&ibv_event_type_str) event_type_str;
    decltype(&ibv_alloc_pd) alloc_pd;
    decltype(&ibv_dealloc_pd) dealloc_pd;
    decltype(&ibv_reg_mr) reg_mr;
    decltype(&ibv_reg_dmabuf_mr) reg_dmabuf_mr; ///< null in an old library
    decltype(&ibv_dereg_mr) dereg_mr;
    decltype(&ibv_create_comp_channel) create_comp_channel;
    decltype(&ibv_destroy_comp_channel) destroy_comp_channel;
    decltype(&ibv_create_cq) create_cq;
    decltype(&ibv_destroy_cq) destroy_cq;
    decltype(&ibv_get_cq_event) get_cq_event;
    decltype(&ibv_ack_cq_events) ack_cq_events;
    decltype(&ibv_wc_status_str) wc_status_str;
    decltype(&ibv_create_srq) create_srq;
    decltype(&ibv_destroy_srq) destroy_srq;
    decltype(&ibv_create_ah) create_ah;
    decltype(&ibv_destroy_ah) destroy_ah;
    decltype(&ibv_create_qp) create_qp;
    decltype(&ibv_modify_qp) modify_qp;
    decltype(&ibv_query_qp) query_qp;
    decltype(&ibv_destroy_qp) destroy_qp;
    decltype(&ibv_qp_to_qp_ex) qp_to_qp_ex;

    // Each is null in a library that is too old.
    decltype(&_ibv_query_gid_ex) query_gid_ex;
    decltype(&ibv_is_fork_initialized) is_fork_initialized;
    decltype(&ibv_query_port_speed) query_port_speed;

    // Both null without libmlx5.
    bool (*mlx5_is_supported)(ibv_device *);
    ibv_qp *(*mlx5_create_qp)(ibv_context *, ibv_qp_init_attr_ex *, mlx5dv_qp_init_attr *);

    // All null without libefa.
    decltype(&efadv_query_device) efa_query_device;
    decltype(&efadv_query_ah) efa_query_ah;
    decltype(&efadv_create_qp_ex) efa_create_qp;

    // All null before rdma-core 65.
    decltype(&_ibv_query_comp_cntr_caps) query_comp_cntr_caps;
    decltype(&ibv_create_comp_cntr) create_comp_cntr;
    decltype(&ibv_destroy_comp_cntr) destroy_comp_cntr;
    decltype(&ibv_qp_attach_comp_cntr) qp_attach_comp_cntr;
    decltype(&ibv_read_comp_cntr) read_comp_cntr;
    decltype(&ibv_inc_comp_cntr) inc_comp_cntr;

    // A counter in the caller's memory takes a driver's own verb. Each is null without its library.
    decltype(&efadv_create_comp_cntr) efa_create_comp_cntr;
    decltype(&rxedv_create_comp_cntr) rxe_create_comp_cntr;
    decltype(&shmverbs_create_comp_cntr) shm_create_comp_cntr;

    /// The threshold wait, which only shmverbs and the patched rxe have. Null without their
    /// libraries.
    decltype(&shmverbs_req_notify_comp_cntr) req_notify_comp_cntr;

    /// Tells whether a peer's QP is gone. Null where the device cannot.
    decltype(&shmverbs_query_peer) query_peer;

    // Only shmverbs has these.
    decltype(&shmverbs_flush_request) flush_request;
    decltype(&shmverbs_open_companion) open_companion;
    decltype(&shmverbs_reg_mr_like) reg_mr_like;
    decltype(&shmverbs_defer_yields) defer_yields;
    decltype(&shmverbs_yield) yield;
    decltype(&shmverbs_hurry) hurry;

    bool host_local; ///< its devices reach only processes on this host
};

} // namespace vcntr

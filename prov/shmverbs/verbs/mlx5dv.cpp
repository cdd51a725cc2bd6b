// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The two direct verbs of libmlx5 by which a QP escapes the quirk scatter_to_cqe.
#include "shmverbs/verbs/context.hpp"

#include <infiniband/mlx5dv.h>

using namespace shmverbs;

bool mlx5dv_is_supported(ibv_device *device)
{
    return device->transport_type == IBV_TRANSPORT_IB &&
           verb([] { return Settings::peek_quirks().scatter_to_cqe; });
}

ibv_qp *mlx5dv_create_qp(ibv_context *context, ibv_qp_init_attr_ex *qp_attr,
                         mlx5dv_qp_init_attr *mlx5_qp_attr)
{
    const int error = verb(context, [&](Context &self) {
        require(self.port.settings.quirks.scatter_to_cqe &&
                    qp_attr->comp_mask == IBV_QP_INIT_ATTR_PD &&
                    mlx5_qp_attr->comp_mask == MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS &&
                    mlx5_qp_attr->create_flags == MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
                EOPNOTSUPP);
    });
    ibv_qp_init_attr attr{qp_attr->qp_context, qp_attr->send_cq, qp_attr->recv_cq,   qp_attr->srq,
                          qp_attr->cap,        qp_attr->qp_type, qp_attr->sq_sig_all};
    ibv_qp *qp = error == 0 ? ibv_create_qp(qp_attr->pd, &attr) : nullptr;
    if (qp) {
        static_cast<rc::Qp *>(qp)->scatters_to_cqe = false;
        qp_attr->cap = attr.cap;
    }
    return qp;
}

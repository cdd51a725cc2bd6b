// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include <rdma/fi_ext_vcntr.h>

namespace vcntr::api {

fi_vcntr_ops &extension_table();

} // namespace vcntr::api

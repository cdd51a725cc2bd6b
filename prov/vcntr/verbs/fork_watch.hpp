// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/verbs/device.hpp"

namespace vcntr {

/// While it lives, the first fork that can break the device's registered memory gets a warning.
class ForkWatch {
public:
    explicit ForkWatch(const Device &device);
    ForkWatch(const ForkWatch &) = delete;
    ForkWatch &operator=(const ForkWatch &) = delete;
    ~ForkWatch();

private:
    bool unsafe_;
};

} // namespace vcntr

// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/object.hpp"
#include "vcntr/verbs/device.hpp"

namespace vcntr::api {

/// An fi_info's description of its device. libfabric copies, prints and frees it by its ops.
class Nic final : public Object<Nic, fid_nic, FI_CLASS_NIC, FI_LOG_CORE> {
public:
    explicit Nic(const Device &device);

    int control(int command, void *argument);
    int print(char *buffer, size_t size);

private:
    struct Facts {
        std::string name;
        std::string network;
        size_t mtu;
        size_t speed;
        std::optional<fi_pci_attr> pci;
    };

    explicit Nic(Facts facts);

    Facts facts_;
    fi_device_attr device_{};
    fi_bus_attr bus_{};
    fi_link_attr link_{};
};

} // namespace vcntr::api

// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/nic.hpp"

#include <cstdio>
#include <filesystem>

namespace vcntr::api {
namespace {

std::optional<fi_pci_attr> pci_address(const Device &device)
{
    std::error_code none;
    const std::string slot =
        std::filesystem::read_symlink("/sys/class/infiniband/" + device.name() + "/device", none)
            .filename();
    fi_pci_attr pci{};
    if (std::sscanf(slot.c_str(), "%hx:%hhx:%hhx.%hhx", &pci.domain_id, &pci.bus_id, &pci.device_id,
                    &pci.function_id) != 4)
        return std::nullopt;
    return pci;
}

const char *network_of(const Device &device)
{
    if (device.verbs().host_local)
        return "shared memory";
    return device.is_ethernet() ? "Ethernet" : "InfiniBand";
}

} // namespace

Nic::Nic(const Device &device)
    : Nic(Facts{device.name(), network_of(device), size_t{128} << device.port().address().mtu,
                device.port().speed(), pci_address(device)})
{}

Nic::Nic(Facts facts) : Object(nullptr), facts_(std::move(facts))
{
    device_.name = facts_.name.data();
    bus_.bus_type = facts_.pci ? FI_BUS_PCI : FI_BUS_UNKNOWN;
    bus_.attr.pci = facts_.pci.value_or(fi_pci_attr{});
    link_.mtu = facts_.mtu;
    link_.speed = facts_.speed;
    link_.state = FI_LINK_UP;
    link_.network_type = facts_.network.data();
    device_attr = &device_;
    bus_attr = &bus_;
    link_attr = &link_;
}

int Nic::control(int command, void *argument)
{
    if (command != FI_DUP)
        return Object::control(command, argument);
    given(static_cast<fid_nic **>(argument), "the argument") = new Nic(facts_);
    return 0;
}

int Nic::print(char *buffer, size_t size)
{
    // libfabric has begun the text.
    const size_t used = strnlen(buffer, size);
    (void)std::snprintf(buffer + used, size - used,
                        "    nic:\n        name: %s\n        network_type: %s\n        mtu: %zu\n"
                        "        speed: %zu\n        state: FI_LINK_UP\n",
                        device_.name, link_.network_type, link_.mtu, link_.speed);
    return 0;
}

} // namespace vcntr::api

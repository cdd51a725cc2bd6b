// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Addresses, through an address vector and a model of it. Nothing is ever sent to them.
#include "harness.hpp"

#include <map>

namespace test {
namespace {

using Model = std::map<fi_addr_t, Bytes>;

void insert_some(Input &input, fid_av *av, const Address &sound, Model &model)
{
    const size_t count = input.below(4);
    Bytes addresses;
    for (size_t item = 0; item < count; item++) {
        Bytes address = input.damaged(packet(input.mostly(sound)), sizeof sound);
        address.resize(sizeof sound);
        addresses = packet(addresses, address);
    }
    std::vector<fi_addr_t> indices(count);
    std::vector<int> errors(count + 1);
    int inserted =
        fi_av_insert(av, addresses.data(), count, indices.data(), FI_SYNC_ERR, errors.data());
    for (size_t item = 0; item < count; item++) {
        const Address address = Address::read(&addresses[item * sizeof sound]);
        CHECK_EQ(errors[item] != 0, indices[item] == FI_ADDR_NOTAVAIL);
        if (errors[item] != 0) {
            CHECK(address != sound && logged("cannot insert address"));
            continue;
        }
        inserted--;
        CHECK(address.magic == sound.magic && address.version == sound.version);
        CHECK(address.max_rdma() > 0);
        CHECK(model.emplace(indices[item], packet(address)).second);
    }
    CHECK_EQ(inserted, 0);
}

void look_up(Input &input, fid_av *av, const Model &model)
{
    const auto index = input.mostly<fi_addr_t>(input.below(8));
    Bytes found(input.below(2 * sizeof(Address)));
    size_t size = found.size();
    CHECK_EQ(fi_av_lookup(av, index, found.data(), &size), model.contains(index) ? 0 : -FI_EINVAL);
    if (!model.contains(index))
        return;
    CHECK_EQ(size, sizeof(Address));
    found.resize(std::min(found.size(), size));
    CHECK(std::equal(found.begin(), found.end(), model.at(index).begin()));
}

void print(Input &input, fid_av *av)
{
    const Bytes address = input.bytes(sizeof(Address));
    std::vector<char> text(1 + input.below(128), 'x');
    size_t size = text.size();
    CHECK(fi_av_straddr(av, address.data(), text.data(), &size) == text.data());
    CHECK_EQ(std::strlen(text.data()) + 1, std::min(size, text.size()));
}

} // namespace

void fuzz_address(Input input)
{
    static auto *const node = new Node;
    const Address sound = Address::read(node->name().bytes.data());
    fid_av *av = node->open_av();
    Model model;
    while (!input.empty()) {
        const uint8_t choice = input.below(4);
        if (choice == 0) {
            insert_some(input, av, sound, model);
        } else if (choice == 1) {
            look_up(input, av, model);
        } else if (choice == 2) {
            print(input, av);
        } else {
            auto index = input.mostly<fi_addr_t>(input.below(8));
            CHECK_EQ(fi_av_remove(av, &index, 1, 0), model.erase(index) == 1 ? 0 : -FI_EINVAL);
        }
    }
    node->close(&av->fid);
}

} // namespace test

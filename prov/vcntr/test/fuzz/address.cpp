// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Addresses, through an address vector and a model of it. Nothing is ever sent to them.
#include "../support/listener.hpp"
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
        // With this, it would be a node and a service anywhere, to which the provider connects.
        if (address[0] == 'v' && address[1] == 's')
            address[1] = 0;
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

// The input is what the server at a node and a service answers.
void insert_service(Input &input, fid_av *av, const Address &sound, Model &model)
{
    // It is a new one, since an earlier query can have left a further connection waiting.
    const Listener server;
    const Bytes answer = input.damaged(packet(input.mostly(sound)), 2 * sizeof sound);
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    int inserted = 0;
    server.answer_during(answer, [&] {
        inserted = fi_av_insertsvc(av, "127.0.0.1", server.port().c_str(), &index, 0, nullptr);
    });
    CHECK_EQ(inserted, index != FI_ADDR_NOTAVAIL);
    if (inserted == 0)
        return CHECK(answer != packet(sound) && logged("cannot insert address"));
    Bytes found(sizeof sound);
    size_t size = found.size();
    OK(fi_av_lookup(av, index, found.data(), &size));
    if (answer.size() < sizeof sound)
        return OK(fi_av_remove(av, &index, 1, 0)); // or it would go on asking
    CHECK(std::equal(found.begin(), found.end(), answer.begin()));
    CHECK(model.emplace(index, found).second);
}

// A node that has to be numeric, so that no name server is asked.
void parse_names(Input &input)
{
    static auto *const query = new Query;
    const auto text = [&](const char *start) {
        const Bytes rest = input.bytes(input.below(24));
        return (input.below(2) != 0 ? start : "") + std::string(rest.begin(), rest.end());
    };
    const std::string node = text("fi_sockaddr://"), service = text("4");
    const int result = query->ask(node.c_str(), service.c_str(), FI_NUMERICHOST);
    CHECK(result == 0 ? query->info->dest_addrlen == sizeof(Address) : result == -FI_ENODATA);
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
        const uint8_t choice = input.below(6);
        if (choice == 0) {
            insert_some(input, av, sound, model);
        } else if (choice == 1) {
            look_up(input, av, model);
        } else if (choice == 2) {
            print(input, av);
        } else if (choice == 4) {
            insert_service(input, av, sound, model);
        } else if (choice == 5) {
            parse_names(input);
        } else {
            auto index = input.mostly<fi_addr_t>(input.below(8));
            CHECK_EQ(fi_av_remove(av, &index, 1, 0), model.erase(index) == 1 ? 0 : -FI_EINVAL);
        }
    }
    node->close(&av->fid);
}

} // namespace test

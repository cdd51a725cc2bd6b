// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/av.hpp"

#include "util/copy.hpp"
#include "vcntr/base/roomy_stack.hpp"

namespace vcntr::api {

bool copy_out(const Address &address, void *buffer, size_t *size)
{
    const size_t room = std::exchange(given(size, "addrlen"), sizeof(address));
    if (room > 0)
        util::copy(&given(static_cast<std::byte *>(buffer), "addr"), &address,
                   std::min(room, sizeof(address)));
    return room >= sizeof(address);
}

Av::Av(Domain &domain, fi_av_attr &attr, void *context) : Object(context), domain_(use(domain))
{
    if (number(attr.type) > FI_AV_TABLE)
        throw Error(FI_EINVAL, "there is no address vector type %u", number(attr.type));
    if (attr.name || (attr.flags & FI_EVENT))
        throw Error(FI_ENOSYS, "an address vector cannot be named or asynchronous");
    constexpr int kMaxContextBits = 32;
    if (attr.rx_ctx_bits < 0 || attr.rx_ctx_bits > kMaxContextBits)
        throw Error(FI_EINVAL, "rx_ctx_bits is %d, and must be from 0 to %d", attr.rx_ctx_bits,
                    kMaxContextBits);
    context_bits_ = attr.rx_ctx_bits;
    require_flags(attr.flags, FI_SYMMETRIC, "an address vector");
    if (attr.type == FI_AV_UNSPEC)
        attr.type = FI_AV_TABLE;

    static constinit auto table = make_table<fi_ops_av>([](fi_ops_av &entry) {
        entry.insert = Thunk<&Av::insert>::call;
        entry.remove = Thunk<&Av::remove>::call;
        entry.lookup = Thunk<&Av::lookup>::call;
        entry.straddr = Thunk<&Av::to_text>::call;
        entry.insertsvc = Thunk<&Av::insert_service>::call;
        entry.insertsym = unsupported;
        entry.av_set = unsupported;
    });
    ops = &table;
    const util::Guard guard(domain.worker().lock());
    timer_.emplace(domain.worker().timers(), [this](util::Time now) {
        const std::lock_guard lock(mutex_);
        step_queries(now);
    });
}

Av::~Av()
{
    const util::Guard guard(domain_->worker().lock());
    timer_.reset();
}

void Av::add_endpoint(Endpoint &endpoint, Worker &worker)
{
    const std::lock_guard lock(changing_);
    endpoints_.emplace(&endpoint, &worker);
}

void Av::remove_endpoint(Endpoint &endpoint)
{
    const std::lock_guard lock(changing_);
    endpoints_.erase(&endpoint);
}

int Av::insert(const void *addresses, size_t count, fi_addr_t *indices, uint64_t flags,
               void *context)
{
    require_flags(flags, FI_MORE | FI_SYNC_ERR, "inserting addresses");
    if (count > INT_MAX || (count > 0 && !addresses))
        throw Error(FI_EINVAL, "cannot insert %zu addresses from %p", count, addresses);
    int *errors = flags & FI_SYNC_ERR ? &given(static_cast<int *>(context), "context") : nullptr;

    int inserted = 0;
    const auto report = [&](size_t item, fi_addr_t index, const char *fault) {
        if (fault)
            warn(FI_LOG_AV, "cannot insert address %zu of %zu: %s", item + 1, count, fault);
        inserted += fault ? 0 : 1;
        if (indices)
            indices[item] = fault ? FI_ADDR_NOTAVAIL : index;
        if (errors)
            errors[item] = fault ? FI_EADDRNOTAVAIL : 0;
    };

    std::map<size_t, fi_addr_t> named;
    {
        const std::lock_guard alone(changing_);
        const std::lock_guard lock(mutex_);
        for (size_t item = 0; item < count; ++item) {
            fi_addr_t index = FI_ADDR_NOTAVAIL;
            const char *fault = insert_one(
                static_cast<const std::byte *>(addresses) + item * sizeof(Address), index);
            if (queries_.contains(index))
                named.emplace(item, index);
            else
                report(item, index, fault);
        }
    }
    if (named.empty())
        return inserted;

    // Whoever is there is known when the call returns. The others may be yet to start.
    const util::Time deadline =
        util::Clock::now() + std::min<util::Duration>(kFirstTry, domain_->settings().timeout);
    domain_->worker().wait_until([&] {
        const std::lock_guard lock(mutex_);
        const util::Time now = util::Clock::now();
        step_queries(now);
        std::erase_if(named, [&](const auto &entry) {
            const auto query = queries_.find(entry.second);
            const bool is_open = query != queries_.end();
            if (is_open && !query->second.has_tried() && now < deadline)
                return false;
            const bool is_unusable = is_open && query->second.state() == NameQuery::State::unusable;
            report(entry.first, entry.second, is_unusable ? query->second.why() : nullptr);
            if (is_unusable)
                erase(entry.second);
            return true;
        });
        return named.empty();
    });
    return inserted;
}

int Av::insert_service(const char *node, const char *service, fi_addr_t *index, uint64_t flags,
                       void *context)
{
    ServiceName name;
    on_roomy_stack([&] { name = ServiceName::resolve(node, service, 0); });
    return insert(&name, 1, index, flags, context);
}

/// Takes an Address or a ServiceName. Returns why it cannot, or null.
const char *Av::insert_one(const void *bytes, fi_addr_t &index)
{
    const Address address = Address::read(bytes);
    const std::optional<ServiceName> name = ServiceName::read(bytes, sizeof(address));
    if (name && name->port() == 0)
        return "it names no service";
    if (const char *fault = name ? nullptr : address.why_unusable(domain_->device()))
        return fault;

    if (unused_.empty()) {
        addresses_.emplace_back();
        unused_.insert(addresses_.size() - 1);
    }
    index = *unused_.begin();
    if (name)
        queries_.try_emplace(index, *name, domain_->device(), domain_->settings().timeout);
    addresses_[index] = address;
    used_.insert(unused_.extract(unused_.begin()));
    ++generation_;
    return nullptr;
}

void Av::step_queries(util::Time now)
{
    for (auto query = queries_.begin(); query != queries_.end();) {
        timer_->fire_by(query->second.step(now));
        if (query->second.state() != NameQuery::State::found) {
            ++query;
            continue;
        }
        auto entry = take_entry(query->first);
        addresses_[query->first] = query->second.address();
        used_.insert(std::move(entry));
        ++generation_;
        query = queries_.erase(query);
    }
}

std::optional<Address> Av::find(fi_addr_t index) const
{
    const std::lock_guard lock(mutex_);
    if (index >= addresses_.size() || unused_.contains(index) || queries_.contains(index))
        return std::nullopt;
    return addresses_[index];
}

int Av::why_missing(fi_addr_t index, Worker &worker)
{
    const std::lock_guard lock(mutex_);
    const auto found = queries_.find(index);
    // Its query can have ended since find() was called.
    if (found == queries_.end() && index < addresses_.size() && !unused_.contains(index))
        return -FI_EAGAIN;
    if (found == queries_.end())
        return refuse(FI_EINVAL, "address %" PRIu64 " is not in the address vector", index);
    NameQuery &query = found->second;
    if (query.state() == NameQuery::State::asking)
        return -FI_EAGAIN;
    const int error = refuse(FI_EHOSTUNREACH, "no endpoint is found at %s: %s",
                             query.name().text().c_str(), query.why());
    worker.chores().add([this] {
        const util::Guard guard(domain_->worker().lock());
        timer_->fire_now();
    });
    query.restart();
    return error;
}

/// Takes an index out of those in use. The result is empty if it is not among them.
std::set<fi_addr_t>::node_type Av::take_entry(fi_addr_t index)
{
    const auto [first, last] = used_.equal_range(index);
    const auto entry = std::find(first, last, index);
    return entry != last ? used_.extract(entry) : std::set<fi_addr_t>::node_type();
}

bool Av::erase(fi_addr_t index)
{
    auto entry = take_entry(index);
    if (!entry) // it is in the caller's list twice
        return false;
    unused_.insert(std::move(entry));
    ++generation_;
    return queries_.erase(index) == 0;
}

fi_addr_t Av::index_of(const Address &address) const
{
    const std::lock_guard lock(mutex_);
    const auto found = used_.lower_bound(address);
    return found != used_.end() && addresses_[*found] == address ? *found : FI_ADDR_NOTAVAIL;
}

int Av::remove(fi_addr_t *indices, size_t count, uint64_t flags)
{
    require_flags(flags, 0, "removing addresses");
    const std::span list(count > 0 ? &given(indices, "fi_addr") : nullptr, count);
    const std::lock_guard alone(changing_);
    std::unique_lock lock(mutex_);
    for (const fi_addr_t index : list)
        require(index);
    for (const fi_addr_t index : list) {
        const Address address = addresses_[index];
        if (!erase(index))
            continue;
        lock.unlock();
        for (const auto &[endpoint, worker] : endpoints_) {
            const util::Guard guard(worker->lock());
            endpoint->peers().remove(index, address);
        }
        lock.lock();
    }
    return 0;
}

int Av::lookup(fi_addr_t index, void *address, size_t *size)
{
    const std::lock_guard lock(mutex_);
    index = split(index).index;
    require(index);
    copy_out(addresses_[index], address, size);
    return 0;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a table entry
const char *Av::to_text(const void *address, char *buffer, size_t *size)
{
    const auto name =
        ServiceName::read(&given(static_cast<const std::byte *>(address), "addr"), sizeof(Address));
    const std::string text = name ? name->text() : Address::read(address).text();
    copy_text(text.c_str(), buffer, std::exchange(given(size, "len"), text.size() + 1));
    return buffer;
}

void Av::require(fi_addr_t index) const
{
    if (index >= addresses_.size() || unused_.contains(index))
        throw Error(FI_EINVAL, "address %" PRIu64 " is not in the address vector", index);
}

} // namespace vcntr::api

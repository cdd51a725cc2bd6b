// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/cq.hpp"

#include "vcntr/api/joint_wait.hpp"

namespace vcntr::api {
namespace {

size_t entry_size(fi_cq_attr &attr)
{
    require_flags(attr.flags, FI_AFFINITY, "a completion queue");
    // A threshold is a hint, by fi_cq(3).
    if (number(attr.wait_cond) > FI_CQ_COND_THRESHOLD)
        throw Error(FI_EINVAL, "there is no wait condition %u", number(attr.wait_cond));

    if (number(attr.format) > FI_CQ_FORMAT_TAGGED)
        throw Error(FI_EINVAL, "there is no CQ format %u", number(attr.format));
    if (attr.format == FI_CQ_FORMAT_UNSPEC)
        attr.format = FI_CQ_FORMAT_CONTEXT;
    constexpr std::array kSizes{sizeof(fi_cq_entry), sizeof(fi_cq_msg_entry),
                                sizeof(fi_cq_data_entry), sizeof(fi_cq_tagged_entry)};
    return kSizes[attr.format - FI_CQ_FORMAT_CONTEXT];
}

} // namespace

Cq::Cq(Domain &domain, fi_cq_attr &attr, void *context)
    : Object(context), domain_(use(domain)), entry_size_(entry_size(attr)),
      parts_(domain.shards().main(), supported(attr.wait_obj), entry_size_)
{
    static constinit auto table = make_table<fi_ops_cq>([](fi_ops_cq &entry) {
        entry.read = Thunk<&Cq::read>::call;
        entry.readfrom = Thunk<&Cq::read_from>::call;
        entry.sread = Thunk<&Cq::wait>::call;
        entry.sreadfrom = Thunk<&Cq::wait_from>::call;
        entry.readerr = Thunk<&Cq::read_error>::call;
        entry.signal = Thunk<&Cq::signal>::call;
        entry.strerror = Thunk<&Cq::describe_error>::call;
    });
    ops = &table;
}

ssize_t Cq::read_from(void *entries, size_t count, fi_addr_t *sources)
{
    if (!entries && count > 0)
        return refuse(FI_EINVAL, "the buffer for CQ entries is NULL");
    Part &first = parts_.first();
    if (first.next()) [[unlikely]]
        return read_any_part(entries, count, sources);
    return read_part(first, entries, count, sources);
}

inline ssize_t Cq::read_part(Part &part, void *entries, size_t count, fi_addr_t *sources)
{
    const util::Guard guard(part.worker.lock());
    if (count == 0 || part.object->size() < count)
        part.worker.progress();
    return part.object->read(entries, count, sources);
}

ssize_t Cq::read_any_part(void *entries, size_t count, fi_addr_t *sources)
{
    Part *const known = last_read_.load(std::memory_order_acquire);
    Part *const last = known ? known : &parts_.first();
    for (Part *part = last;;) {
        part = part->next() ? part->next() : &parts_.first();
        const ssize_t result = read_part(*part, entries, count, sources);
        if (result != -FI_EAGAIN)
            last_read_.store(part, std::memory_order_release);
        if (result != -FI_EAGAIN || part == last)
            return result;
    }
}

ssize_t Cq::wait(void *entries, size_t count, const void *condition, int timeout)
{
    return wait_from(entries, count, nullptr, condition, timeout);
}

ssize_t Cq::wait_from(void *entries, size_t count, fi_addr_t *sources, const void * /*condition*/,
                      int timeout)
{
    require_blocking(main());
    if (!entries && count > 0)
        return refuse(FI_EINVAL, "the buffer for CQ entries is NULL");
    while (!parts_.first().next()) {
        Part &part = parts_.first();
        const ssize_t result = part.object->wait(entries, count, sources, timeout);
        if (result != -FI_EAGAIN || parts_.is_sole(part))
            return result;
    }
    return wait_for_any_part(entries, count, sources, timeout);
}

ssize_t Cq::wait_for_any_part(void *entries, size_t count, fi_addr_t *sources, int timeout)
{
    Part &first = parts_.first();
    const uint64_t heard_before = first.object->signals_heard();
    ssize_t result = -FI_EAGAIN;
    wait_jointly(parts_, timeout, WaitObject::OnSignal::give_up, [&] {
        result = read_any_part(entries, count, sources);
        const util::Guard guard(first.worker.lock());
        return result != -FI_EAGAIN || first.object->hear_signal(heard_before);
    });
    return result;
}

ssize_t Cq::read_error(fi_cq_err_entry *entry, uint64_t flags)
{
    fi_cq_err_entry &out = given(entry, "the error entry");
    require_flags(flags, 0, "fi_cq_readerr");
    const std::lock_guard alone(reading_error_);
    std::optional<CompletionQueue::Failure> failure;
    parts_.for_each([&](Part &part) {
        if (!failure)
            failure = part.object->read_failure();
    });
    if (!failure)
        return -FI_EAGAIN;

    // Field by field, as the structure's length depends on the application's version.
    out.op_context = failure->entry.op_context;
    out.flags = failure->entry.flags;
    out.len = failure->entry.len;
    out.buf = failure->entry.buf;
    out.data = failure->entry.data;
    out.tag = failure->entry.tag;
    out.olen = failure->overflow;
    out.err = failure->error;
    out.prov_errno = failure->status;
    const bool has_size = FI_VERSION_GE(domain_->api_version(), FI_VERSION(1, 5));
    describe(*failure);
    const bool has_buffer = has_size && out.err_data_size > 0 && out.err_data;
    // Programs that expect these, fabtests among them, read them into an uninitialised entry.
    const bool is_routine =
        failure->status == 0 &&
        (out.err == FI_ENOMSG || out.err == FI_ECANCELED || out.err == FI_ETRUNC);
    if (has_buffer && is_routine) {
        out.prov_errno = -out.err; // which tells fi_cq_strerror() that err_data has no text
        out.err_data_size = 0;
    } else if (has_buffer) {
        copy_text(error_text_.data(), static_cast<char *>(out.err_data), out.err_data_size);
        out.err_data_size = std::min(out.err_data_size, std::strlen(error_text_.data()) + 1);
    } else {
        out.err_data = error_text_.data();
        if (has_size)
            out.err_data_size = 0;
    }
    // The field that follows came with version 1.20.
    if (FI_VERSION_GE(domain_->api_version(), FI_VERSION(1, 20)))
        std::memcpy(reinterpret_cast<std::byte *>(entry) +
                        offsetof(fi_cq_err_entry, err_data_size) + sizeof(size_t),
                    &failure->source, sizeof(fi_addr_t));
    return 1;
}

/// The entry has been taken, so this must not fail.
void Cq::describe(const CompletionQueue::Failure &failure) noexcept
{
    copy_text(fi_strerror(failure.error), error_text_.data(), error_text_.size());
    if (failure.peer.empty() && failure.status == 0)
        return;
    try {
        std::string text = error_text_.data();
        if (!failure.peer.empty())
            text += ", with peer " + failure.peer;
        if (failure.cause)
            text.append(": ").append(failure.cause);
        else if (failure.status != 0)
            text += ": " + domain_->device().describe(failure.status, failure.vendor_err);
        copy_text(text.c_str(), error_text_.data(), error_text_.size());
    } catch (const std::exception &) {
        report_exception(kSubsystem);
    }
}

int Cq::signal()
{
    Part &part = parts_.settled_first();
    const util::Guard guard(part.worker.lock());
    part.object->signal();
    return 0;
}

const char *Cq::describe_error(int status, const void *data, char *buffer, size_t size)
{
    if (status < 0 && status >= -FI_ERRNO_MAX)
        return copy_text(fi_strerror(-status), buffer, size);
    if (data)
        return copy_text(static_cast<const char *>(data), buffer, size);
    const Verbs &verbs = domain_->device().verbs();
    return copy_text(status == 0 ? "the entry's err_data has the cause"
                                 : verbs.wc_status_str(static_cast<ibv_wc_status>(status)),
                     buffer, size);
}

} // namespace vcntr::api

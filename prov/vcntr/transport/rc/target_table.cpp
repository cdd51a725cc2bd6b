// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/target_table.hpp"

#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {
namespace {

size_t index_of(LaneKind kind, uint32_t slot)
{
    return slot == 0 ? static_cast<size_t>(kind) : kLaneKinds + slot - 1;
}

std::optional<Handshake> unanswered_request(const TargetQp &target)
{
    return target.owes_answer ? target.request : std::nullopt;
}

void handle_again(CmConnection &connection, const std::optional<Handshake> &request)
try {
    if (request)
        connection.handle(*request);
} catch (const std::exception &) {
    connection.iface().report_failure();
}

} // namespace

std::span<std::unique_ptr<TargetQp>> TargetTable::targets_of(CmConnection &connection)
{
    const auto found = targets_.find(&connection);
    return found != targets_.end() ? found->second : std::span<std::unique_ptr<TargetQp>>();
}

TargetQp *TargetTable::find(CmConnection &connection, size_t index)
{
    const auto known = targets_of(connection);
    return index < known.size() ? known[index].get() : nullptr;
}

bool TargetTable::has(CmConnection &connection, LaneKind kind)
{
    const TargetQp *target = find(connection, index_of(kind, 0));
    return target && target->request && !target->closing() && !target->busy() && !target->failure();
}

TargetQp *TargetTable::add(CmConnection &connection, size_t index, const Open &open)
{
    std::unique_ptr<TargetQp> made = open(*this);
    if (!made)
        return nullptr;
    const auto known = targets_of(connection);
    Targets targets(std::max(known.size(), index + 1));
    std::ranges::move(known, targets.begin());
    targets[index] = std::move(made);
    return (targets_[&connection] = std::move(targets))[index].get();
}

bool TargetTable::accept(CmConnection &connection, const Handshake &request, Handshake &answer,
                         const Open &open)
{
    const size_t index = index_of(request.lane, request.slot);
    TargetQp *target = find(connection, index);
    if (target && target->request && util::is_later(target->request->epoch, request.epoch))
        return false;
    const bool fits = target && (target->two_way() ? target->can_pair_with(request)
                                                   : request.epoch == target->request->epoch);
    // Its QP leads to one that is gone. The answer names none, so the peer makes a new one. If this
    // end did instead, the two could chase each other for ever.
    if (!fits && request.your_qpn != 0)
        return true;
    if (!target) {
        add(connection, index, open);
        return false;
    }

    target->request = request;
    if (fits)
        target->pair_with(request);
    else
        target->close();
    drop_if_failed(*target);
    target->owes_answer = target->closing() || target->busy();
    if (target->owes_answer)
        answer.type = Handshake::Type::busy;
    else
        target->describe(answer);
    return true;
}

TargetQp *TargetTable::lend(CmConnection &connection, LaneKind kind, const Open &open)
{
    TargetQp *target = find(connection, index_of(kind, 0));
    if (!target)
        return add(connection, index_of(kind, 0), open);
    drop_if_failed(*target);
    return target;
}

void TargetTable::drop_if_failed(TargetQp &target)
{
    if (const std::exception_ptr failure = target.closing() ? nullptr : target.failure()) {
        remove(target);
        std::rethrow_exception(failure);
    }
}

void TargetTable::changed(TargetQp &target)
{
    CmConnection &connection = target.connection();
    const uint32_t qpn = target.end().qpn;
    if (const auto known = by_number_.find(qpn);
        qpn != 0 && (known == by_number_.end() || known->second != &target)) {
        // A QP that had the same number can have left entries.
        connection.iface().context().queues.data.poll();
        last_sender_ = {};
        try {
            by_number_[qpn] = &target;
        } catch (const std::exception &) {
            target.close();
            throw;
        }
    }
    if (target.busy())
        return;
    // Either call can be the end of the target.
    const std::optional<Handshake> request = unanswered_request(target);
    if (target.borrower)
        target.borrower->changed();
    handle_again(connection, request);
}

void TargetTable::close(CmConnection &connection)
{
    for (const std::unique_ptr<TargetQp> &target : targets_of(connection))
        if (target && !(target->borrower && target->borrower->has_requests()))
            target->close();
}

void TargetTable::close(uint32_t counter)
{
    for (const auto &[connection, targets] : targets_)
        for (const std::unique_ptr<TargetQp> &target : targets)
            if (target && target->path().to == counter)
                target->close();
}

void TargetTable::closed(TargetQp &target)
{
    CmConnection &connection = target.connection();
    const std::optional<Handshake> next = unanswered_request(target);
    --closing_;
    // A peer that has tested its lanes since it was shut out can have found this one working.
    if (connection.error() != 0)
        connection.begin_era();
    connection.timer().fire_now();
    remove(target);
    handle_again(connection, next);
}

void TargetTable::remove(const TargetQp &target)
{
    if (const auto found = by_number_.find(target.end().qpn);
        found != by_number_.end() && found->second == &target)
        by_number_.erase(found);
    last_sender_ = {};
    TargetQp::Borrower *borrower = target.borrower;
    const auto entry = targets_.find(&target.connection());
    entry->second[index_of(target.path().kind, target.slot())].reset();
    if (std::ranges::all_of(entry->second, std::logical_not()))
        targets_.erase(entry);
    if (borrower)
        borrower->gone();
}

std::optional<Sign> TargetTable::diagnose(CmConnection &connection)
{
    bool answers = false;
    bool unknown = false;
    for (const std::unique_ptr<TargetQp> &target : targets_of(connection)) {
        const std::optional<Sign> sign = target ? target->diagnose() : Sign::nothing;
        answers |= sign == Sign::answers;
        unknown |= !sign;
    }
    if (answers)
        return Sign::answers;
    return unknown ? std::nullopt : std::optional(Sign::nothing);
}

CmConnection *TargetTable::sender_at(uint32_t qpn)
{
    if (last_sender_.first != qpn) {
        const auto found = by_number_.find(qpn);
        if (found == by_number_.end())
            return nullptr;
        last_sender_ = {qpn, &found->second->connection()};
    }
    return last_sender_.second;
}

std::vector<uint32_t> TargetTable::qp_numbers() const
{
    std::vector<uint32_t> numbers;
    numbers.reserve(by_number_.size());
    for (const auto &[number, target] : by_number_)
        numbers.push_back(number);
    return numbers;
}

} // namespace vcntr

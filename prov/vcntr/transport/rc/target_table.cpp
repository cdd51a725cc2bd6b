// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/rc/target_table.hpp"

#include "vcntr/transport/cm/iface.hpp"

namespace vcntr {
namespace {

size_t index_of(const Handshake &request)
{
    return request.slot == 0 ? static_cast<size_t>(request.lane) : kLaneKinds + request.slot - 1;
}

/// By value, since this can be the end of the target that has the request.
void handle_again(CmConnection &connection, Handshake request)
try {
    connection.handle(request);
} catch (const std::exception &) {
    connection.iface().report_failure();
}

} // namespace

std::span<std::unique_ptr<TargetQp>> TargetTable::targets_of(CmConnection &connection)
{
    const auto found = targets_.find(&connection);
    return found != targets_.end() ? found->second : std::span<std::unique_ptr<TargetQp>>();
}

bool TargetTable::accept(CmConnection &connection, const Handshake &request, Handshake &answer,
                         const Open &open)
{
    const size_t index = index_of(request);
    const auto known = targets_of(connection);
    TargetQp *target = index < known.size() ? known[index].get() : nullptr;
    if (!target) {
        std::unique_ptr<TargetQp> made = open(*this);
        if (made) {
            Targets targets(std::max(known.size(), index + 1));
            std::ranges::move(known, targets.begin());
            targets[index] = std::move(made);
            targets_[&connection] = std::move(targets);
        }
        return false;
    }

    if (static_cast<int32_t>(request.epoch - target->request.epoch) < 0)
        return false;
    if (target->closing() || request.epoch != target->request.epoch) {
        close(*target);
        target->request = request;
        target->replaced = true;
    }
    if (const std::exception_ptr failure = target->closing() ? nullptr : target->failure()) {
        remove(*target);
        std::rethrow_exception(failure);
    }
    if (target->closing() || target->busy())
        answer.type = Handshake::Type::busy;
    else
        answer.qpn = target->qpn();
    return true;
}

void TargetTable::opened(TargetQp &target)
{
    if (target.qpn() != 0) {
        // A QP that had the same number can have left entries.
        target.connection().iface().context().worker.data_cqs().poll();
        last_sender_ = {};
        try {
            by_number_[target.qpn()] = &target;
        } catch (const std::exception &) {
            close(target);
            throw;
        }
    }
    handle_again(target.connection(), target.request);
}

void TargetTable::close(TargetQp &target)
{
    closing_ += target.closing() ? 0 : 1;
    target.close();
}

void TargetTable::close(CmConnection &connection)
{
    for (const std::unique_ptr<TargetQp> &target : targets_of(connection))
        if (target)
            close(*target);
}

void TargetTable::close(uint32_t counter)
{
    for (const auto &[connection, targets] : targets_)
        for (const std::unique_ptr<TargetQp> &target : targets)
            if (target && target->request.to == counter)
                close(*target);
}

void TargetTable::closed(TargetQp &target)
{
    CmConnection &connection = target.connection();
    const std::optional next = target.replaced ? std::optional(target.request) : std::nullopt;
    --closing_;
    remove(target);
    // A peer that has tested its lanes since it was shut out can have found this one working.
    if (connection.error() != 0)
        connection.begin_era();
    connection.timer().fire_now();
    if (next)
        handle_again(connection, *next);
}

void TargetTable::remove(const TargetQp &target)
{
    if (const auto found = by_number_.find(target.qpn());
        found != by_number_.end() && found->second == &target)
        by_number_.erase(found);
    last_sender_ = {};
    const auto entry = targets_.find(&target.connection());
    entry->second[index_of(target.request)].reset();
    if (std::ranges::all_of(entry->second, std::logical_not()))
        targets_.erase(entry);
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

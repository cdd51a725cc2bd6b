// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the provider offers, and how that is matched to hints.
#pragma once

#include "vcntr/base/settings.hpp"
#include "vcntr/protocol/request.hpp"
#include "vcntr/protocol/wire.hpp"
#include "vcntr/verbs/device.hpp"

#include <rdma/fabric.h>

namespace vcntr::api {

inline constexpr const char *kProviderName = "vcntr";

inline constexpr uint64_t kTransmitDirections = FI_SEND | FI_READ | FI_WRITE;
inline constexpr uint64_t kRemoteDirections = FI_REMOTE_READ | FI_REMOTE_WRITE;
inline constexpr uint64_t kDirections = kTransmitDirections | FI_RECV | kRemoteDirections;

inline constexpr uint64_t kCompletionLevels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// With any of these, an operation's context is a structure that says more of it.
inline constexpr uint64_t kSpecialFlags = kChoiceFlags | FI_TRIGGER;
inline constexpr uint64_t kCommonFlags =
    FI_COMPLETION | FI_MORE | kCompletionLevels | kSpecialFlags;
inline constexpr uint64_t kReceiveFlags = kCommonFlags | FI_MULTI_RECV;
inline constexpr uint64_t kTransmitFlags = kCommonFlags | FI_INJECT | FI_FENCE | FI_MATCH_COMPLETE;

inline constexpr int kBasicModes = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

inline constexpr size_t kInjectSize = wire::kEagerLimit;
inline constexpr size_t kIovLimit = wire::kMaxSpans;
inline constexpr size_t kMaxTransfer = size_t{1} << 40;
inline constexpr size_t kDefaultDepth = 1024;
/// The room for the text of an error, with its end.
inline constexpr size_t kMaxErrorData = 512;
inline constexpr size_t kMaxObjects = size_t{1} << 16;

/// From a caller's enumerations, which can hold any number.
Atomic atomic_of(Atomic::Family family, const fi_datatype &datatype, const fi_op &op);
inline size_t max_bytes(Atomic atomic)
{
    return atomic.compares() ? wire::kEagerLimit / 2 : wire::kEagerLimit;
}

/// Only for one that exists.
inline size_t max_elements(Atomic atomic)
{
    return max_bytes(atomic) / atomic.element_size();
}

/// The capabilities that follow from those asked for. None at all stands for all but
/// FI_HMEM, for which CUDA would have to be started.
uint64_t implied_caps(uint64_t asked);

/// Which of kBasicModes hold for the regions of a domain that is opened with that info. An endpoint
/// can have RMA although that had none, and all of them do then.
int modes_of(const fi_info &info);
/// The bytes of a key under those modes, if the application wishes for so many.
size_t key_size(int modes, size_t wish);
/// What in the hints, or in the info for a new object, the provider cannot meet. Empty if nothing.
std::string mismatch(const fi_info &hints);

/// An old EFA lacks RDMA writes, or reads too. These say what is left, and what is then unmet.
uint64_t within(const Device &device, uint64_t caps);
size_t max_transfer(const Device &device);
std::string mismatch(const fi_info &hints, const Device &device);

/// Throws FI_EINVAL if either finds anything. `what` is about to be opened.
void require_met(const fi_info &info, const Device &device, const char *what);

/// What a context of a scalable endpoint gets, which has those capabilities and attributes. `asked`
/// can be null. Throws if it asks for more than the endpoint has.
fi_tx_attr context_attr(uint64_t caps, const fi_tx_attr &whole, const fi_tx_attr *asked);
fi_rx_attr context_attr(uint64_t caps, const fi_rx_attr &whole, const fi_rx_attr *asked);

/// Throws if the settings demand device counters and the device has none.
void require_counters(const Device &device, const Settings &settings);

int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
             const fi_info *hints, fi_info **list) noexcept;

} // namespace vcntr::api

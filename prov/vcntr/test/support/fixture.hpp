// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What a test file includes first. The build precompiles it, which GCC does not allow with
// `#pragma once`.

// The cases compile in half the time without optimisation. The loops that need it are in the
// fixture's own files.
#ifndef __clang__
#pragma GCC optimize("O0")
#endif

#include "check.hpp"
#include "concurrent.hpp"
#include "device.hpp"
#include "node.hpp"
#include "transfer.hpp"

#include <cstdlib>
#include <cstring>

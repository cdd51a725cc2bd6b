// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What a test file includes.
#pragma once

#include "check.hpp"
#include "device.hpp"
#include "node.hpp"
#include "transfer.hpp"

#include <cstdlib>
#include <cstring>

# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=sh
VCNTR_TEST_PROFILE=srd exec "${srcdir:?}/contrib/criterion-tap" prov/vcntr/test/vcntr_test

# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
AM_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/prov $(NDEBUG)
AM_CFLAGS = -std=gnu11 -Wall -Wextra $(WERROR) $(SANITIZE) -pthread
AM_CXXFLAGS = -std=c++20 -Wall -Wextra $(WERROR) $(SANITIZE) -pthread
AM_LDFLAGS = $(SANITIZE) -pthread

module_cxxflags = $(AM_CXXFLAGS) $(LTO) -fPIC -fno-semantic-interposition -fno-plt
# A caller can be a user-level thread, with 16 KiB of stack.
module_cxxflags += $(FRAME_LIMIT)

# Both libraries are loaded with dlopen, into programs that may bring an older libstdc++. They are
# linked as programs with -shared, because libtool drops -static-libstdc++.
module_ldflags = $(AM_LDFLAGS) -shared -static-libstdc++ -Wl,-z,nodelete -Wl,-Bsymbolic
# To bind a symbol at its first call takes up to 3 KiB of the caller's stack.
module_ldflags += -Wl,-z,now
moduleexecdir = $(libdir)/libfabric

moduleexec_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
CLEANFILES =
dist_man_MANS = man/fi_vcntr.7 man/fi_ext_vcntr.3 man/fi_vcntr_schedule.3 man/fi_vcntr_xpu.3
EXTRA_DIST = COPYING NEWS README.md docs contrib debian .ci .clang-format .clang-tidy

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = vcntr.pc

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_vcntr.h include/rdma/fi_ext_vcntr_gpu.h \
	include/rdma/fi_ext_vcntr_xpu.h
verbsincludedir = $(includedir)/infiniband
verbsinclude_HEADERS = include/infiniband/shmverbs.h
noinst_HEADERS = include/compat/comp_cntr.h include/compat/cuda_driver.h \
	include/compat/efadv.h include/compat/rxedv.h

# A test is a Criterion program, or a script that prints TAP. Either way each case is counted.
TESTS =
TEST_EXTENSIONS = .sh
LOG_COMPILER = $(srcdir)/contrib/criterion-tap
LOG_DRIVER = $(SHELL) $(srcdir)/build-aux/tap-driver.sh --comments
SH_LOG_COMPILER = $(SHELL)
SH_LOG_DRIVER = $(LOG_DRIVER)

# Builds what `make check` needs, and runs nothing.
.PHONY: check-programs
check-programs: all-am $(check_PROGRAMS)

include prov/util/Makefile.include
include prov/shmverbs/Makefile.include
include prov/vcntr/Makefile.include
include fabtests/Makefile.include
include tools/Makefile.include
if HAVE_CRITERION
include prov/shmverbs/test/Makefile.include
include prov/shmverbs/test/rxe/Makefile.include
include prov/vcntr/test/Makefile.include
include prov/vcntr/test/unit/Makefile.include
else
check-local:
	@echo "The tests need Criterion: install libcriterion-dev, and run configure again." >&2
	@exit 1
endif

# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Builds MPI programs in the current folder, for contrib/lib/mpi.sh. That sets CC to one MPI's
# compiler, mpi to its name, vcntr to the source tree, vcntr_build to its build, and outside to the
# outside sources.
MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:

# Our own programs.

own = $(vcntr)/fabtests/mpi
own_flags = -std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -fPIC

# Not with CC, which may find other verbs headers than those that the build was configured for.
device.o: $(own)/device.c $(own)/device.h $(vcntr)/include/infiniband/shmverbs.h
	gcc $(own_flags) -I$(vcntr)/include -I$(vcntr_build) -c -o $@ $<
one_session.so: $(own)/one_session.c
	gcc $(own_flags) -shared -o $@ $<
witness.so: $(own)/witness.c device.o
	$(CC) $(own_flags) -shared -o $@ $^
counted_puts: $(own)/counted_puts.c device.o
	$(CC) $(own_flags) -o $@ $^
flood persistent_allreduce put_flush two_hosts: %: $(own)/%.c
	$(CC) $(own_flags) -o $@ $^

# Outside programs are unmodified, and not optimised: compiling them takes longer than running them.

outside_cc = $(CC) -w -pipe -DOMPI_OMIT_MPI1_COMPAT_DECLS=0

NPmpi:
	$(outside_cc) -DMPI -o $@ $(addprefix $(outside)/netpipe/src/,netpipe.c mpi.c)

hpl = $(outside)/hpcc/hpl
hpcc_objects = $(patsubst $(outside)/hpcc/%.c,hpcc.objects/%.o, \
    $(wildcard $(outside)/hpcc/*/*.c $(hpl)/src/*/*.c $(hpl)/testing/*/*.c))

hpcc.objects/%.o: $(outside)/hpcc/%.c
	mkdir -p $(@D)
	$(outside_cc) -DAdd_ -DF77_INTEGER=int -DStringSunStyle -I$(outside)/hpcc/include \
	    -I$(hpl)/include -c -o $@ $<
hpcc.a: $(hpcc_objects)
	$(AR) rcs $@ $^
hpcc: hpcc.a
	$(CC) -o $@ $< -l:libblas.so.3 -lm

# MPICH's tests, such as rma/flush. Their Makefile.am files say which have other sources or flags.

tests = $(outside)/mpich/test/mpi
test_folders = pt2pt rma coll
# pt2pt/rqstatus reads a field that Open MPI leaves unset, and would pass or fail by chance.
test_cc = $(outside_cc) -ftrivial-auto-var-init=zero -I$(vcntr)/contrib/mpi -I$(tests)/include \
    -I$(tests)/dtpools/include

variants.mk:
	for folder in $(test_folders); do \
	    sed -nE "s,^\w+_(SOURCES|CPPFLAGS) *=,$$folder/&,p" $(tests)/$$folder/Makefile.am; \
	done >$@
ifneq ($(filter $(test_folders:=/%),$(MAKECMDGOALS)),)
include variants.mk
endif

mtest_objects = $(patsubst $(tests)/%.c,mtest.objects/%.o,$(wildcard $(tests)/dtpools/src/*.c) \
    $(addprefix $(tests)/util/,mtest.c mtest_common.c mtest_single.c))

# dtpools includes "../dtpoolsconf.h", and uses nothing from it.
mtest.objects/dtpoolsconf.h:
	mkdir -p $(@D)/dtpools/src $(@D)/util
	touch $@
mtest.objects/%.o: $(tests)/%.c mtest.objects/dtpoolsconf.h
	$(test_cc) -Imtest.objects/util -c -o $@ $<
mtest.a: $(mtest_objects)
	$(AR) rcs $@ $^

test_sources = $(addprefix $(tests)/$(@D)/,$(filter %.c,$(or $($@_SOURCES),$(@F).c)))
ifeq ($(mpi),openmpi5)
rma/linked_lis%: further_sources = $(own)/rising_memory.c
rma/test3 rma/test3_am: further_sources = $(own)/kept_memory.c
endif
$(filter $(test_folders:=/%),$(MAKECMDGOALS)): mtest.a
	mkdir -p $(@D)
	$(test_cc) $($@_CPPFLAGS) -o $@ $(test_sources) $(further_sources) $< -lm

# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
AC_PREREQ([2.69])
AC_INIT([vcntr], [0.1.0])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_vcntr.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall -Werror])
AM_SILENT_RULES([yes])
AC_REQUIRE_AUX_FILE([tap-driver.sh])

AC_PROG_CC
AC_PROG_CXX
AC_LANG([C++])

AC_CHECK_HEADER([rdma/providers/fi_prov.h], [],
    [AC_MSG_ERROR([libfabric's headers are missing: install libfabric-dev])])
AC_CHECK_LIB([fabric], [fi_param_define], [:],
    [AC_MSG_ERROR([libfabric is missing: install libfabric-dev])])
AC_CHECK_HEADER([infiniband/verbs.h], [],
    [AC_MSG_ERROR([the verbs headers are missing: install libibverbs-dev])])
AC_CHECK_TYPES([struct ibv_comp_cntr], [], [], [[#include <infiniband/verbs.h>]])
AC_CHECK_HEADER([criterion/criterion.h], [have_criterion=yes], [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

# The data path crosses every layer, and only link-time optimisation inlines it.
AC_MSG_CHECKING([for link-time optimisation])
saved_CXXFLAGS=$CXXFLAGS
CXXFLAGS="$CXXFLAGS -flto=auto"
AC_LINK_IFELSE([AC_LANG_PROGRAM([], [])], [LTO=-flto=auto])
CXXFLAGS=$saved_CXXFLAGS
AC_MSG_RESULT([${LTO:-no}])
AC_SUBST([LTO])

# Nearly all of a file's build goes on its headers. This hides a missing include, so it is only for
# builds that are made in addition to a usual one.
AC_ARG_ENABLE([joined-sources],
    [AS_HELP_STRING([--enable-joined-sources], [compile the provider as one file])])
AM_CONDITIONAL([JOINED], [test "$enable_joined_sources" = yes])
AS_IF([test "$enable_joined_sources" = yes], [LTO=])

AC_ARG_ENABLE([debug],
    [AS_HELP_STRING([--enable-debug], [check assertions at run time])])
AS_IF([test "$enable_debug" != yes], [NDEBUG=-DNDEBUG])
AC_SUBST([NDEBUG])

AC_ARG_ENABLE([werror],
    [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR=-Werror])
AC_SUBST([WERROR])

AC_ARG_ENABLE([sanitizers],
    [AS_HELP_STRING([--enable-sanitizers=LIST],
        [build with -fsanitize=LIST @<:@address,undefined@:>@])])
AS_CASE([$enable_sanitizers],
    [''|no], [],
    [yes], [SANITIZE=-fsanitize=address,undefined],
    [SANITIZE=-fsanitize=$enable_sanitizers])
AS_IF([test -n "$SANITIZE"],
    [SANITIZE="$SANITIZE -fno-sanitize-recover=all -fno-omit-frame-pointer"],
    [FRAME_LIMIT=-Wframe-larger-than=3072])
AC_SUBST([SANITIZE])
AC_SUBST([FRAME_LIMIT])

AC_CONFIG_FILES([Makefile vcntr.pc])
AC_OUTPUT

AS_IF([test "$have_criterion" = no],
    [AC_MSG_WARN([Criterion is missing, so 'make check' will fail: install libcriterion-dev])])

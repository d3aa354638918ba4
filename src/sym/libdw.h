// libdw, which is loaded on first use to keep start-up short. Only its DWARF readers are called:
// its libdwfl half would ask debuginfod servers for missing files.
#ifndef PERFBPF_SYM_LIBDW_H
#define PERFBPF_SYM_LIBDW_H

#ifdef PERFBPF_WITH_LIBDW

#include <elfutils/libdw.h>

#define PB_LIBDW_FUNCTIONS(X)                                                                      \
    X(dwarf_begin_elf)                                                                             \
    X(dwarf_end)                                                                                   \
    X(dwarf_addrdie)                                                                               \
    X(dwarf_get_units)                                                                             \
    X(dwarf_haspc)                                                                                 \
    X(dwarf_setalt)                                                                                \
    X(dwarf_cu_die)                                                                                \
    X(dwarf_child)                                                                                 \
    X(dwarf_siblingof)                                                                             \
    X(dwarf_tag)                                                                                   \
    X(dwarf_attr)                                                                                  \
    X(dwarf_attr_integrate)                                                                        \
    X(dwarf_formstring)                                                                            \
    X(dwarf_formudata)                                                                             \
    X(dwarf_formref_die)                                                                           \
    X(dwarf_ranges)                                                                                \
    X(dwarf_getsrcfiles)                                                                           \
    X(dwarf_filesrc)                                                                               \
    X(dwarf_getsrc_die)                                                                            \
    X(dwarf_linesrc)                                                                               \
    X(dwarf_lineno)                                                                                \
    X(dwarf_offdie)                                                                                \
    X(dwarf_offdie_types)                                                                          \
    X(dwarf_dieoffset)                                                                             \
    X(dwarf_diecu)                                                                                 \
    X(dwarf_cu_getdwarf)                                                                           \
    X(dwarf_cu_info)                                                                               \
    X(dwarf_formsdata)                                                                             \
    X(dwarf_formflag)                                                                              \
    X(dwarf_entrypc)                                                                               \
    X(dwarf_getlocations)                                                                          \
    X(dwarf_getlocation_addr)                                                                      \
    X(dwarf_getsrclines)                                                                           \
    X(dwarf_onesrcline)                                                                            \
    X(dwarf_lineaddr)                                                                              \
    X(dwarf_lineprologueend)                                                                       \
    X(dwarf_lineendsequence)                                                                       \
    X(dwarf_getcfi_elf)                                                                            \
    X(dwarf_getcfi)                                                                                \
    X(dwarf_frame_info)                                                                            \
    X(dwarf_frame_register)                                                                        \
    X(dwarf_cfi_end)                                                                               \
    X(dwarf_cfi_addrframe)                                                                         \
    X(dwarf_frame_cfa)

#define PB_DECLARE(name) typeof(name) *(name);
extern struct pb_libdw {
    PB_LIBDW_FUNCTIONS(PB_DECLARE)
} pb_libdw;

#endif

// Fills in pb_libdw. Gives NULL, or why it cannot, with the remedy.
const char *pb_load_libdw(void);

#endif

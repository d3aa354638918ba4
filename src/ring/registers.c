// The names of registers, by their bit in sample_regs_user and sample_regs_intr.
#include "ring/decode.h"

#define NUMBERED_1_TO_10(x) x "1", x "2", x "3", x "4", x "5", x "6", x "7", x "8", x "9", x "10"
#define NUMBERED_1_TO_29(x)                                                                        \
    NUMBERED_1_TO_10(x), x "11", x "12", x "13", x "14", x "15", x "16", x "17", x "18", x "19",   \
        x "20", x "21", x "22", x "23", x "24", x "25", x "26", x "27", x "28", x "29"

static const pb_register_names X86 = {
    "ax", "bx", "cx", "dx", "si", "di", "bp",  "sp",  "ip",  "flags", "cs",  "ss",
    "ds", "es", "fs", "gs", "r8", "r9", "r10", "r11", "r12", "r13",   "r14", "r15",
};
static const pb_register_names ARM64 = {"x0", NUMBERED_1_TO_29("x"), "lr", "sp", "pc", [46] = "vg"};
static const pb_register_names ARM = {"r0", NUMBERED_1_TO_10("r"), "fp", "ip", "sp", "lr", "pc"};
static const pb_register_names POWER = {
    "r0",      NUMBERED_1_TO_29("r"),
    "r30",     "r31",
    "nip",     "msr",
    "orig_r3", "ctr",
    "link",    "xer",
    "ccr",     "softe",
    "trap",    "dar",
    "dsisr",   "sier",
    "mmcra",
};
static const pb_register_names RISCV = {
    "pc", "ra", "sp", "gp", "tp",  "t0",  "t1", "t2", "s0", "s1", "a0",
    "a1", "a2", "a3", "a4", "a5",  "a6",  "a7", "s2", "s3", "s4", "s5",
    "s6", "s7", "s8", "s9", "s10", "s11", "t3", "t4", "t5", "t6",
};
static const pb_register_names LOONGARCH = {"pc", NUMBERED_1_TO_29("r"), "r30", "r31"};

// By how uname's name for the machine begins.
static const struct {
    const char *prefix;
    const pb_register_names *names;
} MACHINES[] = {
    {"x86", &X86},       {"i386", &X86},
    {"i586", &X86},      {"i686", &X86},
    {"aarch64", &ARM64}, {"arm64", &ARM64},
    {"arm", &ARM},       {"ppc", &POWER},
    {"riscv", &RISCV},   {"loongarch", &LOONGARCH},
};

const pb_register_names *pb_registers_of(const char *machine)
{
    for (size_t i = 0; i < sizeof MACHINES / sizeof MACHINES[0]; i++)
        if (strncmp(machine, MACHINES[i].prefix, strlen(MACHINES[i].prefix)) == 0)
            return MACHINES[i].names;
    return NULL;
}

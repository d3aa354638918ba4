-- The numbers of the BPF instruction set, as far as Linux 5.10 has it.
return {
  -- Classes, in an opcode's low three bits.
  LD = 0, LDX = 1, ST = 2, STX = 3, ALU32 = 4, JMP = 5, JMP32 = 6, ALU = 7,
  FROM_REGISTER = 0x08,
  MEMORY = 0x60, ATOMIC = 0xc0, WIDE_CONSTANT = 0x18,
  SIZES = { [1] = 0x10, [2] = 0x08, [4] = 0x00, [8] = 0x18 },
  OPERATIONS = {
    add = 0x00, sub = 0x10, mul = 0x20, div = 0x30, bor = 0x40, band = 0x50, shl = 0x60, shr = 0x70,
    neg = 0x80, mod = 0x90, xor = 0xa0, move = 0xb0, sar = 0xc0,
  },
  JUMP = 0x05, CALL = 0x85, EXIT = 0x95,
  CONDITIONS = {
    ["=="] = 0x10, ["~="] = 0x50, ugt = 0x20, uge = 0x30, ult = 0xa0, ule = 0xb0, [">"] = 0x60,
    [">="] = 0x70, ["<"] = 0xc0, ["<="] = 0xd0,
  },
  -- What a wide constant's source register says of it.
  MAP = 1, MAP_VALUE = 2,
  HELPERS = {
    map_lookup_elem = 1, map_update_elem = 2, map_delete_elem = 3, ktime_get_ns = 5,
    get_prandom_u32 = 7, get_smp_processor_id = 8, get_current_pid_tgid = 14,
    get_current_uid_gid = 15, get_current_comm = 16, perf_event_read = 22, perf_event_output = 25,
    get_stackid = 27, get_current_task = 35, current_task_under_cgroup = 37,
    perf_event_read_value = 55, get_stack = 67, get_current_cgroup_id = 80, map_push_elem = 87,
    map_pop_elem = 88, map_peek_elem = 89, probe_read_user = 112, probe_read_kernel = 113,
    probe_read_user_str = 114, probe_read_kernel_str = 115, get_ns_current_pid_tgid = 120,
    ringbuf_output = 130, ringbuf_reserve = 131, ringbuf_submit = 132,
    get_attach_cookie = 174,
  },
}

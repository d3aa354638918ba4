-- The numbers of this architecture's system calls, for 64-bit programs.
local core = require "perfbpf.native"
local linux = require "perfbpf.system.linux"

local syscalls = {}

-- The kernel is often newer than the headers that the core was built with. Since Linux 5.1 a new call has
-- the same number on both architectures, so these follow one another from process_madvise of 5.10.
local FIRST_LATER = 440
local LATER = {
  "process_madvise", "epoll_pwait2", "mount_setattr", "quotactl_fd", "landlock_create_ruleset",
  "landlock_add_rule", "landlock_restrict_self", "memfd_secret", "process_mrelease", "futex_waitv",
  "set_mempolicy_home_node", "cachestat", "fchmodat2", "map_shadow_stack", "futex_wake", "futex_wait",
  "futex_requeue", "statmount", "listmount", "lsm_get_self_attr", "lsm_set_self_attr", "lsm_list_modules",
  "mseal", "setxattrat", "getxattrat", "listxattrat", "removexattrat", "open_tree_attr", "file_getattr",
  "file_setattr", "listns", "rseq_slice_yield",
}
local LATER_OF_ONE = { x86_64 = { uretprobe = 335, uprobe = 336 }, aarch64 = {} }

-- A tracepoint is named after the kernel's function, and a few of those are not named after their calls.
local CALL_OF_FUNCTION = {
  newstat = "stat", newfstat = "fstat", newlstat = "lstat", newuname = "uname", sendfile64 = "sendfile",
  umount = "umount2", fadvise64_64 = "fadvise64", arm64_personality = "personality",
}

---@type table<string, integer>, table<integer, string>
local numbers, names = core.syscall_numbers(), {}

local own_later = LATER_OF_ONE[linux.architecture()]
if own_later then
  for position, name in ipairs(LATER) do
    numbers[name] = numbers[name] or FIRST_LATER + position - 1
  end
  for name, number in pairs(own_later) do
    numbers[name] = numbers[name] or number
  end
end
for name, number in pairs(numbers) do
  names[number] = name
end

--- The name that the manual and strace give a call, such as "stat".
---@param number integer
---@return string?
function syscalls.name(number)
  return names[number]
end

---@param name string a call's, or what follows "sys_enter_" in its tracepoint's
---@return integer?
function syscalls.number(name)
  return numbers[name] or numbers[CALL_OF_FUNCTION[name]]
end

return syscalls

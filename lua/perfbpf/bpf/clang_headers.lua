-- The headers that perfbpf makes for C source.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"

local clang_headers = {}

local VMLINUX_H = [[
#pragma once
#define __VMLINUX_H__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Weverything"
#pragma clang attribute push (__attribute__((preserve_access_index)), apply_to = record)
#include "vmlinux_types.h"
#pragma clang attribute pop
#pragma clang diagnostic pop
]]

-- Debian 12 has libbpf 1.1, and much of today's source uses these macros of 1.2.
local PRELUDE_H = [[
#pragma clang system_header
#if __has_include(<bpf/libbpf_version.h>)
#include <bpf/libbpf_version.h>
#if LIBBPF_MAJOR_VERSION == 1 && LIBBPF_MINOR_VERSION < 2
#define BPF_UPROBE(...) BPF_KPROBE(__VA_ARGS__)
#define BPF_URETPROBE(...) BPF_KRETPROBE(__VA_ARGS__)
#define bpf_ksym_exists(symbol) (!!(symbol))
#endif
#endif
]]

--- The header that goes before all source.
clang_headers.PRELUDE = "perfbpf_prelude.h"

---@param directory string
---@return true?, string?, integer?
function clang_headers.write_prelude(directory)
  return file.write(directory .. "/" .. clang_headers.PRELUDE, PRELUDE_H)
end

--- Writes a vmlinux.h with the running kernel's types and kfuncs.
---@param directory string
---@return true?, string?, integer?
function clang_headers.write_vmlinux_h(directory)
  local kernel <close> = core.btf()
  if not kernel then
    return nil, "cannot produce vmlinux.h: cannot read the kernel's types from /sys/kernel/btf/vmlinux: "
      .. "use a kernel built with CONFIG_DEBUG_INFO_BTF=y", errno.ENOENT
  end
  local written, message, code = kernel:write_c(directory .. "/vmlinux_types.h")
  if not written then
    return nil, "cannot produce vmlinux.h: " .. message, code
  end
  return file.write(directory .. "/vmlinux.h", VMLINUX_H)
end

--- Whether the source declares for itself, in another way, a name that our vmlinux.h has.
---@param log string clang's
---@return boolean
function clang_headers.blames_a_kfunc(log)
  return log:find("/vmlinux_types%.h:%d+:%d+: note: previous [^\n]*\n[^\n]*extern ") ~= nil
end

return clang_headers

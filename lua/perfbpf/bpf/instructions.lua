-- Loads bare instructions, with their source lines.
local btf_writer = require "perfbpf.types.btf_writer"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local map_origin = require "perfbpf.bpf.map_origin"
local refusal = require "perfbpf.bpf.refusal"
local verifier = require "perfbpf.bpf.verifier"

local instructions = {}

---@class perfbpf.bpf.Code
---@field type string as libbpf names the kernel's types of program
---@field load_fields perfbpf.bpf.LoadFields?
---@field name string?
---@field instructions string
---@field lines perfbpf.compiler.Line[]?
---@field keep any what must live as long as the program

local LOG_SIZES = { 1 << 18, (1 << 24) - 1 }
local LARGEST_LINE, COLUMN_BITS = (1 << 22) - 1, 10
local MODULE_REMEDIES =
  { [errno.EPERM] = "that takes CAP_SYS_ADMIN", [errno.ENOENT] = "it has been unloaded" }

--- The kernel wants the first line at instruction 0, and the rest in rising order.
---@param request table
---@param lines perfbpf.compiler.Line[]
---@return perfbpf.core.Fd? btf
local function add_lines(request, lines)
  local writer, records, last = btf_writer.new(), {}, -1
  for _, line in ipairs(lines) do
    local at = last < 0 and 0 or line.instruction
    if at > last and at < #request.instructions // 8 then
      last = at
      records[#records + 1] = ("I4I4I4I4"):pack(at, writer:text(line.file),
        writer:text(((line.text or ""):gsub("%c", " "))),
        math.max(0, math.min(line.line, LARGEST_LINE)) << COLUMN_BITS)
    end
  end
  request.functions = ("I4I4"):pack(0, writer:func(request.name))
  request.lines = table.concat(records)
  local btf = core.bpf_load_btf(writer:bytes())
  request.btf_fd = btf and btf:fileno()
  return btf
end

---@param code perfbpf.bpf.Code
---@param name string
---@param log string
---@return string
local function explain(code, name, log)
  local verdict = verifier.verdict(log)
  for _, line in ipairs(code.lines or {}) do
    if line.instruction <= (verdict.instruction or -1) then
      verdict.file, verdict.line, verdict.text = line.file, line.line, line.text
    end
  end
  return verifier.message(verdict, name)
end

--- Logging slows the verifier down, so it is asked for only after a failure.
---@param request table
---@return perfbpf.core.Fd? fd if the program loads this time
---@return string? log
local function load_with_log(request)
  local log
  for _, size in ipairs(LOG_SIZES) do
    request.log_size = size
    local fd, _, code, text = core.bpf_load_program(request)
    if code ~= errno.ENOSPC then
      return fd, text
    end
    log = text
  end
  return nil, log
end

---@param module string?
---@return perfbpf.core.Fd?, string?, integer?
local function open_module_btf(module)
  if module then
    return core.bpf_open_module_btf(module)
  end
end

---@param code perfbpf.bpf.Code
---@param name string
---@return perfbpf.core.Fd?, string?, integer?, string? log
function instructions.load(code, name)
  local fields = code.load_fields or {}
  local module_btf <close>, _, module_code = open_module_btf(fields.module)
  if module_code then
    return refusal.of(("cannot open the BTF of the module %s"):format(fields.module), module_code,
      MODULE_REMEDIES)
  end
  local request = {
    type = code.type, name = map_origin.kernel_name(name), instructions = code.instructions,
    expected_attach_type = fields.expected_attach_type, attach_btf_id = fields.attach_btf_id,
    attach_btf_fd = module_btf and module_btf:fileno(),
  }
  local has_lines = code.lines ~= nil and #code.lines > 0
  local _ <close> = has_lines and add_lines(request, code.lines)
  local fd, _, failure = core.bpf_load_program(request)
  local log
  if not fd then
    fd, log = load_with_log(request)
  end
  if fd then
    return fd
  elseif log and log ~= "" then
    return nil, explain(code, name, log), failure, log
  end
  return refusal.of(("cannot load program '%s'"):format(name), failure)
end

return instructions

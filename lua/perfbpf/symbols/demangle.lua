-- Readable names for C++ and Rust functions and variables.
local core = require "perfbpf.native"

local demangle = {}

local LEGACY_RUST = "^(_ZN.*17h" .. ("%x"):rep(16) .. "E)(.*)$"
local LEGACY_ESCAPES = {
  SP = "@", BP = "*", RF = "&", LT = "<", GT = ">", LP = "(", RP = ")", C = ",",
}

---@param code string
---@return string?
local function legacy_escape(code)
  local hexadecimal = code:match("^u(%x%x%x?%x?%x?%x?)$")
  return hexadecimal and utf8.char(tonumber(hexadecimal, 16)) or LEGACY_ESCAPES[code]
end

--- Rust's older names are those of C++, with escapes and a hash.
---@param name string
---@return string? text
---@return string? suffix
local function legacy_rust(name)
  local mangled, suffix = name:match(LEGACY_RUST)
  local text = mangled and (suffix == "" or suffix:find("^%.")) and core.demangle(mangled)
  local path = text and text:match("^(.*)::h%x+$")
  return path and (path:gsub("%f[%w_]_%$", "$"):gsub("%.%.", "::"):gsub("%$(%w+)%$", legacy_escape)), suffix
end

--- A Rust name of either kind. If its generic arguments are too long, "::<...>" stands for them.
---@param name string
---@return string? text
---@return string? suffix that the compiler added, such as ".llvm.123" or ".cold"; or empty
function demangle.rust(name)
  if not name:find("^_R") then
    return legacy_rust(name)
  end
  local text, suffix = core.demangle_rust(name)
  if text then
    return text, suffix
  end
  text, suffix = core.demangle_rust(name, true)
  return text and text .. "::<...>", suffix
end

--- The name with its parameters, as c++filt gives it but for Rust's hashes; other names come back unchanged.
---@param name string
---@return string
function demangle.full(name)
  return demangle.rust(name) or core.demangle(name) or name
end

--- The name without its parameter list.
---@param name string
---@return string
function demangle.short(name)
  local rust = demangle.rust(name)
  local text = not rust and core.demangle(name)
  if not text then
    return rust or name
  end
  text = text:gsub(" %[clone [^%]]*%]", "")
  -- Backwards, since the parameters are the last balanced parentheses.
  return (text:reverse():gsub("^[%l &]*%b)(", "", 1):reverse())
end

--- The name that all instances of a generic Rust function share, as in its source: `app::Stack::push`
--- for `<app::Stack<u8>>::push`. Any other name is as `short` gives it.
---@param name string
---@return string
function demangle.bare(name)
  return core.demangle_rust(name, true) or demangle.short(name)
end

--- A note for a name that came back from this module still mangled; nil for any other.
---@param name string
---@return string?
function demangle.why_mangled(name)
  if name:find("^_R%d*[CMXYNI].*%d") then
    return "some Rust names stay mangled, because they are damaged, nested too deeply, or in a newer "
      .. "form of v0 than this version of perfbpf reads; rustfilt may read them"
  elseif name:find("^_Z") and not core.has_demangler() then
    return "C++ names stay mangled; install libstdc++ to demangle them"
  end
  return nil
end

return demangle

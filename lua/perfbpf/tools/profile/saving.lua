-- Writes a profile or a difference to a file, in the form that the file's name asks for.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"

local saving = {}

--- How a profile is written.
---@class perfbpf.SaveOptions
---@field format "svg"|"folded"|"pprof"|nil by default, the path's extension decides
---@field title string? the title of a flame graph
---@field lines boolean? false leaves the source lines of native code out of a pprof file

saving.RULES = { format = "string", title = "string", lines = "boolean" }

local ENDINGS = { svg = "svg", folded = "folded", collapsed = "folded", pprof = "pprof" }

---@param subject table
---@param noun string what messages call it
---@param writers table<string, fun(subject: any, options: perfbpf.SaveOptions): string> by format
---@param path any
---@param options any
---@return true?, string?, integer?
function saving.save(subject, noun, writers, path, options)
  local ending = check.text(path, noun .. ":save: path"):lower():gsub("%.pb%.gz$", ".pprof")
  options = check.options(options, noun .. ":save", saving.RULES)
  local name = options.format or ENDINGS[ending:match("%.(%l+)$")]
  if not name then
    check.raise("%s:save: cannot tell the format of %s; end it in %s, or give the option format", noun,
      check.describe(path), writers.pprof and ".svg, .folded or .pb.gz" or ".svg or .folded")
  end
  return core.replace_file(path, check.choice(name, noun .. " format", writers)(subject, options))
end

return saving

-- Says why samples have no function's or variable's name, and what would give them one.
local demangle = require "perfbpf.symbols.demangle"
local format = require "perfbpf.util.format"
local notes = require "perfbpf.util.notes"
local runtimes = require "perfbpf.symbols.runtimes"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local nameless = {}

-- Every process has a few such samples, from the dynamic loader or the C library.
local SHARE_WORTH_A_NOTE = 0.02
local SHARE_WORTH_A_DOUBT = 0.005
local MOST_NAMED = 3

local STRIPPED = "%%s of the samples have no %s name, because of stripped symbols in %%s; install the "
  .. "debug files, or set debug_directories"
local UNREAD_VARIABLES = "%s of the samples may be in variables whose names are unknown (%s)"

local CAUSES = {
  { name = "stripped", share = SHARE_WORTH_A_NOTE, sentence = STRIPPED:format("function") },
  { name = "unreadable", share = 0, sentence = "%s of the samples have no function name (%s)" },
  { name = "jit", share = SHARE_WORTH_A_NOTE,
    sentence = "%s of the samples are in generated code that has no name; %s" },
  { name = "reused", share = SHARE_WORTH_A_DOUBT, sentence = "%s of the samples may be named after other "
    .. "generated code that lay at the same address: %s lists both, and not when each was there" },
  { name = "cut", share = 0,
    sentence = "%s of the samples have a name that may be cut short, as the last line of %s has no end" },
}

--- Fills a sentence in with some samples' share and their chief places, if they exceed a share.
---@param sentence string
---@param samples_by_place table<string, integer>
---@param total integer
---@param share number
---@return string?
function nameless.summarise(sentence, samples_by_place, total, share)
  local places, sum = {}, 0
  for place, samples in pairs(samples_by_place) do
    places[#places + 1] = place
    sum = sum + samples
  end
  table.sort(places, function(a, b) return samples_by_place[a] > samples_by_place[b] end)
  local listed = text.printable(table.concat(places, ", ", 1, math.min(#places, MOST_NAMED)))
    .. (#places > MOST_NAMED and " and others" or "")
  return sum > total * share and sentence:format(format.percent(sum, total), listed) or nil
end

--- Ends a sentence on unreadable files with each of their remedies, once.
---@param sentence string?
---@param samples_of table<{ remedy: string? }, integer>
---@return string?
local function with_remedies(sentence, samples_of)
  local remedies = {}
  for place, samples in pairs(samples_of) do
    if place.remedy and samples > 0 then
      remedies[place.remedy] = true
    end
  end
  return sentence and table.concat({ sentence, table.unpack(suggest.keys(remedies)) }, "; ")
end

---@param binary perfbpf.symbols.Binary
---@return string
local function stripped_place(binary)
  local name, problem = text.base_name(binary.path), binary.elf.debug_problem
  return problem and ("%s (%s)"):format(name, problem) or name
end

---@param process perfbpf.symbols.Process
---@return string
local function jit_remedy(process)
  local file, remedy = assert(process.perf_map).file, runtimes.remedy(process)
  if file.problem then
    return ("%s, and is not used (%s)"):format(file.problem, remedy)
  elseif file.status then
    return ("%s does not list it (%s)"):format(file.name, remedy)
  elseif process.is_recorded then
    return ("put the JIT's perf-PID.map in one of debug_directories (to get one, %s)"):format(remedy)
  end
  return ("have the JIT write /tmp/perf-PID.map (%s)"):format(remedy)
end

--- Why a location has no name, or a doubtful one.
---@param location perfbpf.symbols.Location
---@param remedies table<perfbpf.symbols.Process, string> those found so far
---@return string? cause
---@return string? place
function nameless.cause_of(location, remedies)
  local frame, process = location.frame, location.process
  if process and location.doubt then
    return location.doubt, assert(process.perf_map).file.name
  elseif not frame.unnamed or frame.kind == "kernel" or frame.module == "[vdso]" then
    return nil
  elseif location.problem then
    return "unreadable", location.problem
  elseif process then
    remedies[process] = remedies[process] or jit_remedy(process)
    return "jit", remedies[process]
  elseif location.binary and location.binary.stripped then
    return "stripped", stripped_place(location.binary)
  end
  return nil
end

---@param named table<any, { name: string }>
---@param sentences string[]
local function add_mangled_names(named, sentences)
  for _, each in pairs(named) do
    local sentence = demangle.why_mangled(each.name)
    if sentence then
      notes.adopt(sentences, sentence)
    end
  end
end

---@param samples_at table<perfbpf.symbols.Location, integer>
---@param total integer
---@param namer perfbpf.symbols.Namer
---@return string[] sentences
function nameless.functions(samples_at, total, namer)
  local found, remedies, sentences = {}, {}, {}
  for _, cause in ipairs(CAUSES) do
    found[cause.name] = {}
  end
  for location, samples in pairs(samples_at) do
    local cause, place = nameless.cause_of(location, remedies)
    if cause and place then
      found[cause][place] = (found[cause][place] or 0) + samples
    end
  end
  for _, cause in ipairs(CAUSES) do
    local sentence = nameless.summarise(cause.sentence, found[cause.name], total, cause.share)
    sentences[#sentences + 1] = cause.name == "unreadable" and with_remedies(sentence, samples_at) or sentence
  end
  if namer.resolver.kernel_problem then
    sentences[#sentences + 1] = "kernel functions have no names: " .. namer.resolver.kernel_problem
  end
  sentences[#sentences + 1] = runtimes.unseen_python(namer.frames)
  add_mangled_names(namer.frames, sentences)
  return sentences
end

---@param samples_in table<perfbpf.symbols.Binary, integer> those that lie in none of its variables
---@param total integer
---@param variables { name: string }[] that have samples
---@return string[] sentences
function nameless.variables(samples_in, total, variables)
  local stripped, unread, sentences = {}, {}, {}
  for binary, samples in pairs(samples_in) do
    if binary.problem and samples > 0 then
      unread[binary.problem] = (unread[binary.problem] or 0) + samples
    elseif binary.stripped and samples > 0 then
      local place = stripped_place(binary)
      stripped[place] = (stripped[place] or 0) + samples
    end
  end
  sentences[1] = nameless.summarise(STRIPPED:format("variable"), stripped, total, SHARE_WORTH_A_NOTE)
  sentences[#sentences + 1] =
    with_remedies(nameless.summarise(UNREAD_VARIABLES, unread, total, 0), samples_in)
  add_mangled_names(variables, sentences)
  return sentences
end

return nameless

-- The module's C ABI, and the two encodings that cross it.

local ffi = require "ffi"
local base = require "resty.core.base"

local C = ffi.C
local cast = ffi.cast
local concat = table.concat
local ffi_string = ffi.string
local new_table = base.new_tab
local tostring = tostring

local ABI_VERSION = 3

if not pcall(ffi.typeof, "ngx_kafka_word_t") then
    ffi.cdef [[
        typedef union __attribute__((packed)) { double number; int64_t integer; } ngx_kafka_word_t;

        int ngx_kafka_abi_version(void);
        const char *ngx_kafka_reply(size_t *len);
        int ngx_kafka_errors(void);
        int ngx_kafka_tls_directives(void *request, bool is_stream);
        double ngx_kafka_open(const char *settings, size_t len, void *request, bool is_stream);
        double ngx_kafka_new_waiter(void *post, void *semaphore);
        double ngx_kafka_new_sender(void);
        int ngx_kafka_configure_sender(double sender, double batch_num, double max_buffering,
            double flush_time, double waiter, bool is_reviewed);
        void ngx_kafka_free(double handle);
        int ngx_kafka_send(int64_t session, int64_t listener, int32_t partition, int64_t timestamp,
            const char *topic, size_t topic_len, const char *key, size_t key_len,
            const char *value, size_t value_len, const char *headers, size_t headers_len);
        int ngx_kafka_ask(double session, double waiter, const char *question, size_t len);
        int ngx_kafka_flush(double subject, double waiter);
        int ngx_kafka_await_room(double sender, double waiter);
        int ngx_kafka_poll(double handle);
        int ngx_kafka_cancel(double waiter);
        int ngx_kafka_take_offsets(double sender);
        int ngx_kafka_backlog(double sender);
        int ngx_kafka_count(double session, const char *event, size_t len);
    ]]
end

local is_loaded, version = pcall(function() return C.ngx_kafka_abi_version() end)
if not is_loaded then
    error('resty.kafka needs its nginx module: add "load_module modules/ngx_kafka_module.so;" '
          .. "at the top of nginx.conf", 0)
elseif version ~= ABI_VERSION then
    error("resty.kafka is for version " .. ABI_VERSION .. " of the module's ABI, not " .. version
          .. ": load the ngx_kafka_module.so that came with this library, and restart nginx", 0)
end

local _M = {
    DONE = 0,
    PENDING = 1,
    PARTIAL = 2,
    REVIEW = 3,
    FAILED = -1,
    CLOSED = -2,
    IS_STREAM = ngx.config.subsystem == "stream",
}

local BOOLEAN, NUMBER, INT64, TEXT, ARRAY, TABLE = 1, 2, 3, 4, 5, 6
local bytes_type = ffi.typeof("const uint8_t *")
local word_type = ffi.typeof("const ngx_kafka_word_t *")
local reply_len = ffi.new("size_t[1]")

-- Returns the value at `at`, and where the next one starts.
local function decode(reply, at)
    local start = cast(bytes_type, reply) + at
    local tag, word = start[0], cast(word_type, start + 1)
    at = at + 9
    if tag == INT64 then
        return word.integer, at
    end

    local number = word.number
    if tag == TEXT then
        return reply:sub(at + 1, at + number), at + number
    elseif tag == NUMBER then
        return number, at
    elseif tag == BOOLEAN then
        return number == 1, at
    elseif tag == ARRAY then
        local array = new_table(number, 0)
        for index = 1, number do
            array[index], at = decode(reply, at)
        end
        return array, at
    elseif tag == TABLE then
        local map = new_table(0, number)
        for _ = 1, number do
            local key
            key, at = decode(reply, at)
            map[key], at = decode(reply, at)
        end
        return map, at
    end
    return nil, at
end

---The result of the last call.
---@return any
function _M.reply()
    local bytes = C.ngx_kafka_reply(reply_len)
    return (decode(ffi_string(bytes, reply_len[0]), 0))
end

---Adds a named value to a list for `encode`, unless it is nil or false.
---@param fields string[]
---@param name string
---@param value any
function _M.put(fields, name, value)
    if value then
        local text = tostring(value)
        fields[#fields + 1] = #name .. ":" .. name .. #text .. ":" .. text
    end
end

---As `put`, for a number in any form that Lua's arithmetic takes, such as " 3000".
---@param fields string[]
---@param name string
---@param value any
function _M.put_number(fields, name, value)
    _M.put(fields, name, tonumber(value) or value)
end

---@param fields string[]
---@return string
function _M.encode(fields)
    return concat(fields)
end

---Returns something to keep: when it is collected, the handle is freed and `after` runs.
---@param handle number
---@param after? fun()
---@return ffi.cdata*
function _M.own(handle, after)
    return ffi.gc(ffi.new("char[1]"), function()
        C.ngx_kafka_free(handle)
        if after then
            after()
        end
    end)
end

return _M

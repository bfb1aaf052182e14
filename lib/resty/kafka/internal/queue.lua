-- An async producer's messages. They go straight to a native producer for as long as placing them
-- takes no Lua, and through a staging queue from then on.
--
-- Callers change a producer's fields at any time. Looking at them for every message would cost
-- more than sending it, so native code turns back the first message of each flush for a review.

local ffi = require "ffi"
local Staging = require "resty.kafka.internal.staging"
local Waiter = require "resty.kafka.internal.waiter"
local failures = require "resty.kafka.internal.failures"
local native = require "resty.kafka.internal.native"
local router = require "resty.kafka.internal.router"

local C = ffi.C
local DONE, PENDING, REVIEW = native.DONE, native.PENDING, native.REVIEW

local MAX_WAKE_UPS = 10
local OVERFLOW = "buffer overflow"
local UNLIMITED = 2 ^ 53

---@class resty.kafka.Queue
---@field sender number
---@field session? resty.kafka.Session
---@field staging? resty.kafka.Staging
---@field wait_timeout? number seconds to wait for room
local _M = { OVERFLOW = OVERFLOW }
_M.__index = _M

---@param producer resty.kafka.Producer
---@return resty.kafka.Queue
function _M.new(producer)
    -- This takes `lua_ssl_*` from where the producer is made. The session waits for the first message.
    producer.client:_connection_settings(producer.socket_config)
    router.direct_session(producer)

    local options = producer._options
    local sender = C.ngx_kafka_new_sender()
    return setmetatable({
        producer = producer,
        sender = sender,
        owner = native.own(sender),
        limits = {
            batch_num = tonumber(options.batch_num) or 200,
            max_buffering = tonumber(options.max_buffering) or 50000,
            flush_time = tonumber(options.flush_time) or 1000,
        },
        wait_timeout = options.wait_on_buffer_full and (tonumber(options.wait_buffer_timeout) or 5),
    }, _M)
end

local function review(self)
    local producer, limits = self.producer, self.limits
    self.session = router.direct_session(producer)
    if not self.session then
        self.staging = Staging.new(producer, self.sender, limits)
    end

    local waiter = (producer.error_handle or self.staging) and failures.waiter() or 0
    if self.staging or producer.client._options.cluster then
        -- The staging queue or the configured cluster has the limits.
        C.ngx_kafka_configure_sender(self.sender, UNLIMITED, UNLIMITED, UNLIMITED, waiter, not self.staging)
    else
        C.ngx_kafka_configure_sender(self.sender, limits.batch_num, limits.max_buffering, limits.flush_time,
            waiter, true)
    end
end

---@return true?
---@return string? error
function _M:add(partition, timestamp, topic, key, message, headers)
    local session, status = self.session, REVIEW
    if session then
        status = session:send(self.sender, partition, timestamp, topic, key or nil, message, headers)
    elseif self.staging then
        if self.staging:add(partition, timestamp, topic, key, message, headers) then
            return true
        end
        return nil, OVERFLOW
    end

    if status == DONE then
        return true
    elseif status == PENDING then
        failures.watch(self.producer)
        return true
    elseif status == REVIEW then
        review(self)
        return self:add(partition, timestamp, topic, key, message, headers)
    elseif not session:is_open() then
        -- The caller may mend the settings.
        self.session = nil
    end
    return nil, native.reply().error
end

local function await_room(self, seconds)
    if self.staging then
        return self.staging.room:wait(seconds)
    end
    local waiter = Waiter.acquire()
    return waiter:finish(C.ngx_kafka_await_room(self.sender, waiter.handle), seconds)
end

---Waits for room, and then does as `add`.
---@return true?
---@return string? error
function _M:add_patiently(...)
    local deadline = ngx.now() + self.wait_timeout
    for _ = 1, MAX_WAKE_UPS do
        if ngx.now() >= deadline then
            return nil, OVERFLOW .. " and timeout"
        elseif not await_room(self, deadline - ngx.now()) then
            return nil, OVERFLOW .. " timeout"
        end
        local ok, err = self:add(...)
        if err ~= OVERFLOW then
            return ok, err
        end
    end
    return nil, OVERFLOW .. " and over max depth"
end

---@param timeout? number seconds
---@return true?
---@return string? error
function _M:flush(timeout)
    if self.staging and not self.staging:hand_over() then
        return nil, "timeout"
    end

    local waiter = Waiter.acquire()
    local _, failure = waiter:finish(C.ngx_kafka_flush(self.sender, waiter.handle), timeout)
    failures.catch_up(self.producer)
    if failure then
        return nil, failure.error
    end
    return true
end

---@return integer waiting the messages that count against `max_buffering`
---@return integer unsettled those, and the ones being sent
function _M:count()
    C.ngx_kafka_backlog(self.sender)
    local backlog = native.reply()
    if self.staging then
        return self.staging:count(), self.staging:count() + backlog.unsettled
    end
    return backlog.waiting, backlog.unsettled
end

---The partitions used since the last call.
---@return { [1]: string, [2]: integer, [3]: ffi.cdata*? }[] entries topic, partition and last offset
function _M:take_offsets()
    C.ngx_kafka_take_offsets(self.sender)
    return native.reply()
end

return _M

-- lua-resty-kafka's producer.

local ffi = require "ffi"
local Staging = require "resty.kafka.internal.staging"
local Waiter = require "resty.kafka.internal.waiter"
local arguments = require "resty.kafka.internal.arguments"
local client = require "resty.kafka.client"
local failures = require "resty.kafka.internal.failures"
local native = require "resty.kafka.internal.native"
local router = require "resty.kafka.internal.router"
local showcase = require "resty.kafka.internal.showcase"

local C = ffi.C
local DONE, PENDING = native.DONE, native.PENDING
local check, optional, record_options = arguments.check, arguments.optional, arguments.record_options

local NO_OPTIONS = {}
local OVERFLOW = "buffer overflow"
local MAX_WAKE_UPS = 10
local UNLIMITED = 2 ^ 53
-- A configured cluster retries without end, so its callers wait this many seconds at most.
local CLUSTER_TIMEOUT = 10

---@class resty.kafka.Producer
---@field client resty.kafka.Client
---@field async boolean
local _M = { _VERSION = "0.20" }
local mt = { __index = _M }

local async_producers = {}

local function start_async(self, options)
    if ngx.get_phase() == "init" then
        error("an async producer can be made only from init_worker on", 3)
    end
    self._direct = router.direct_session(self)
    local limits = {
        batch_num = tonumber(options.batch_num) or 200,
        max_buffering = tonumber(options.max_buffering) or 50000,
        flush_time = tonumber(options.flush_time) or 1000,
    }
    self._staging = not self._direct and Staging.new(self, options, limits) or nil
    -- Otherwise the staging queue or the configured cluster has the limits.
    local has_limits = self._direct and not options.cluster
    local function limit(name)
        return has_limits and limits[name] or UNLIMITED
    end
    self._sender = C.ngx_kafka_new_sender(limit("batch_num"), limit("max_buffering"),
        limit("flush_time"), (self.error_handle or self._staging) and failures.bell() or 0)
    self.ringbuffer = showcase.new(tonumber(options.max_buffering))
    self._owner = native.own(self._sender)
    self._patience = options.wait_on_buffer_full and (tonumber(options.wait_buffer_timeout) or 5)
end

---@param broker_list resty.kafka.Broker[]? may be nil with the option `cluster`
---@param options? table
---@param cluster_name? any an async producer is made once for each name
---@return resty.kafka.Producer
function _M.new(_, broker_list, options, cluster_name)
    options = optional("options", options, "table") or NO_OPTIONS
    local name, async = cluster_name or 1, options.producer_type == "async"
    if async and async_producers[name] then
        return async_producers[name]
    end

    local self = setmetatable({
        client = client:new(broker_list, options),
        async = async,
        correlation_id = 1,
        partitioner = optional("partitioner", options.partitioner, "function"),
        error_handle = optional("error_handle", options.error_handle, "function"),
        -- Holds the offsets, in the shape in which APISIX looks for its last message.
        sendbuffer = { topics = {} },
        _name = name,
        _timeout = options.cluster and CLUSTER_TIMEOUT,
    }, mt)
    if async then
        start_async(self, options)
        async_producers[name] = self
    end
    return self
end

local function note_offset(self, topic, partition, offset)
    local topics = self.sendbuffer.topics
    topics[topic] = topics[topic] or {}
    local buffer = topics[topic][partition] or { offset = 0, queue = {} }
    topics[topic][partition] = buffer
    buffer.offset = offset and offset + 1 or buffer.offset
    return buffer
end

local function send_sync(self, partition, timestamp, topic, key, message, headers)
    if not router.learn(self, topic) then
        return nil, "not found topic"
    end
    partition = partition >= 0 and partition or router.choose(self, topic, key)
    if not partition then
        return nil, "not found partition", true
    end
    router.advance(self)

    local session, waiter = router.session(self), Waiter.acquire()
    local status = session:send(waiter.handle, partition, timestamp, topic, key or "", message, headers)
    local delivery, failure = waiter:finish(status, self._timeout)
    note_offset(self, topic, partition, delivery and delivery.offset).queue[2] = message
    if delivery then
        return (delivery.offset or -1LL) + 1
    elseif failure.retryable ~= false then
        router.forget(self, topic)
    end
    return nil, failure.error, failure.retryable
end

local function enqueue(self, partition, timestamp, topic, key, message, headers)
    local session = self._direct
    if not session then
        if self._staging:add(partition, timestamp, topic, key, message, headers) then
            return true
        end
        return nil, OVERFLOW
    end

    local status = session:send(self._sender, partition, timestamp, topic, key, message, headers)
    if status == PENDING then
        failures.watch(self)
    elseif status ~= DONE then
        return nil, native.reply().error
    end
    return true
end

local function await_room(self, seconds)
    if self._staging then
        return self._staging.room:wait(seconds)
    end
    local waiter = Waiter.acquire()
    return waiter:finish(C.ngx_kafka_await_room(self._sender, waiter.handle), seconds)
end

local function enqueue_patiently(self, ...)
    local deadline = ngx.now() + self._patience
    for _ = 1, MAX_WAKE_UPS do
        if ngx.now() >= deadline then
            return nil, OVERFLOW .. " and timeout"
        elseif not await_room(self, deadline - ngx.now()) then
            return nil, OVERFLOW .. " timeout"
        end
        local ok, err = enqueue(self, ...)
        if err ~= OVERFLOW then
            return ok, err
        end
    end
    return nil, OVERFLOW .. " and over max depth"
end

---A sync producer returns the record's offset plus one; an async one, true once it is queued.
---@param topic string
---@param key string|false|nil
---@param message string
---@param options? { headers?: table, timestamp?: number, partition?: integer }
---@return ffi.cdata*|true|nil
---@return string? error
---@return boolean? retryable
function _M.send(self, topic, key, message, options)
    check("topic", topic, "string")
    key = optional("key", key, "string")
    check("message", message, "string")
    local partition, timestamp, headers = record_options(options)

    if not self.async then
        Waiter.require_yieldable("a sync producer's send")
        return send_sync(self, partition, timestamp, topic, key, message, headers)
    end

    local ok, err = enqueue(self, partition, timestamp, topic, key, message, headers)
    if ok then
        if self.ringbuffer.size > 0 then
            showcase.show(self.ringbuffer, topic, key, message)
        end
        return true
    elseif err == OVERFLOW and self._patience then
        Waiter.require_yieldable("send with wait_on_buffer_full")
        return enqueue_patiently(self, partition, timestamp, topic, key, message, headers)
    end
    return nil, err
end

---Waits until every message sent so far is delivered, or has been given to `error_handle`.
---@return true? is_over nil only when a configured cluster takes too long
---@return string? error
function _M.flush(self)
    Waiter.require_yieldable("flush")
    if not self.async then
        return true
    elseif self._staging and not self._staging:hand_over() then
        return nil, "timeout"
    end

    local waiter = Waiter.acquire()
    local _, failure = waiter:finish(C.ngx_kafka_flush(self._sender, waiter.handle), self._timeout)
    failures.catch_up(self)
    if failure then
        return nil, failure.error
    end
    return true
end

---Each partition's last acknowledged offset plus one, and their sum.
---@return ffi.cdata*|0 sum
---@return table<string, table<integer, ffi.cdata*|0>> details
function _M.offset(self)
    if self.async then
        C.ngx_kafka_take_offsets(self._sender)
        for _, entry in ipairs(native.reply()) do
            note_offset(self, entry[1], entry[2], entry[3])
        end
    end

    local sum, details = 0, {}
    for topic, buffers in pairs(self.sendbuffer.topics) do
        details[topic] = {}
        for partition, buffer in pairs(buffers) do
            sum, details[topic][partition] = sum + buffer.offset, buffer.offset
        end
    end
    return sum, details
end

return _M

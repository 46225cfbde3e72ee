;; A small WebAssembly plugin: it reads and comments on issues, through the API that GitHub and
;; Gitea share. docs/reference/writing-plugins.md says how to build it, and what the four imports do.
(module
  (@custom "boxgate"
    "{ \"name\": \"issues\", \"label\": \"Issues\", \"category\": \"code\","
    "  \"description\": \"Read and comment on issues\","
    "  \"setup\": \"Set url to the API's address, and token_env\","
    "  \"auth\": { \"header\": \"Authorization\", \"value\": \"Bearer {token}\" },"
    "  \"actions\": {"
    "    \"get_issue\": {"
    "      \"description\": \"Read an issue\", \"scope\": \"read\", \"effect\": \"reads\","
    "      \"subject\": \"{owner}/{repo}\","
    "      \"params\": { \"type\": \"object\", \"required\": [\"owner\", \"repo\", \"number\"], \"properties\": {"
    "        \"owner\": { \"type\": \"string\" }, \"repo\": { \"type\": \"string\" },"
    "        \"number\": { \"type\": \"integer\" } } } },"
    "    \"comment\": {"
    "      \"description\": \"Comment on an issue\", \"scope\": \"write\", \"effect\": \"writes\","
    "      \"subject\": \"{owner}/{repo}\", \"task\": \"{owner}/{repo}#{number}\","
    "      \"params\": { \"type\": \"object\", \"required\": [\"owner\", \"repo\", \"number\", \"body\"], \"properties\": {"
    "        \"owner\": { \"type\": \"string\" }, \"repo\": { \"type\": \"string\" },"
    "        \"number\": { \"type\": \"integer\" }, \"body\": { \"type\": \"string\" } } } } } }")

  (import "boxgate" "get" (func $get (param i32 i32) (result i32)))
  (import "boxgate" "take" (func $take (param i32)))
  (import "boxgate" "http" (func $http (param i32 i32) (result i32)))
  (import "boxgate" "output" (func $output (param i32 i32)))
  (memory (export "memory") 1)

  ;; Patterns, each ended by a zero byte. <PATH> stands for the JSON that `get` gives for PATH.
  (data (i32.const 0) "{\"method\":\"GET\",\"path\":[\"repos\",<params.owner>,<params.repo>,\"issues\",<params.number>]}")
  (data (i32.const 256) "{\"method\":\"POST\",\"path\":[\"repos\",<params.owner>,<params.repo>,\"issues\",<params.number>,\"comments\"],\"body\":{\"body\":<params.body>}}")
  (data (i32.const 512) "{\"method\":\"GET\",\"path\":[\"user\"]}")
  (data (i32.const 640) "<reply.title> by <reply.user.login>: <reply.body>")
  (data (i32.const 768) "Commented: <reply.html_url>")
  (data (i32.const 896) "<reply.login>")
  (data (i32.const 960) "the system refused: <reply>")
  (global $text i32 (i32.const 1024))

  ;; Writes a pattern out at $text, and returns its length.
  (func $fill (param $at i32) (result i32)
    (local $end i32) (local $byte i32) (local $path i32) (local $length i32)
    (local.set $end (global.get $text))
    (loop $next
      (local.set $byte (i32.load8_u (local.get $at)))
      (local.set $at (i32.add (local.get $at) (i32.const 1)))
      (if (i32.eqz (local.get $byte))
        (then (return (i32.sub (local.get $end) (global.get $text)))))
      (if (i32.eq (local.get $byte) (i32.const 0x3c)) ;; <
        (then (local.set $path (local.get $at)) (br $next)))
      (if (i32.eq (local.get $byte) (i32.const 0x3e)) ;; >
        (then
          (local.set $length
            (call $get (local.get $path) (i32.sub (i32.sub (local.get $at) (local.get $path)) (i32.const 1))))
          (drop (memory.grow (i32.add (i32.shr_u (local.get $length) (i32.const 16)) (i32.const 1))))
          (call $take (local.get $end))
          (local.set $end (i32.add (local.get $end) (local.get $length)))
          (local.set $path (i32.const 0))
          (br $next)))
      (if (i32.eqz (local.get $path))
        (then
          (i32.store8 (local.get $end) (local.get $byte))
          (local.set $end (i32.add (local.get $end) (i32.const 1)))))
      (br $next))
    (unreachable))

  ;; Sends one pattern as a request, and outputs another. Returns 0 for success.
  (func $exchange (param $request i32) (param $result i32) (result i32)
    (local $failed i32)
    (local.set $failed
      (i32.ge_u (call $http (global.get $text) (call $fill (local.get $request))) (i32.const 300)))
    (call $output (global.get $text)
      (call $fill (select (i32.const 960) (local.get $result) (local.get $failed))))
    (local.get $failed))

  (func (export "get_issue") (result i32) (call $exchange (i32.const 0) (i32.const 640)))
  (func (export "comment") (result i32) (call $exchange (i32.const 256) (i32.const 768)))
  (func (export "probe") (result i32) (call $exchange (i32.const 512) (i32.const 896))))

// Simplified Chinese translations for health, the inspector and starting an improvement run.

export default {
  // Health
  "Provider outage": "服务商故障",
  "Using a fallback": "正在使用备用路由",
  "Image reader": "图片读取方式",
  "The last request failed on route {0}.": "上一次请求在路由 {0} 上失败。",
  "could not connect": "无法连接",
  "the reply was truncated": "回复被截断",
  "timed out": "超时",
  "error inside the reply": "回复中包含错误",
  "the reply was not usable": "回复无法使用",
  "working": "正常",
  "failing": "故障",
  "no recent calls": "近期没有调用",
  "paused until {0}": "暂停至 {0}",
  "Last success": "上次成功",
  "none recorded": "没有记录",
  "Error rate": "错误率",
  "{0} (calls: {1})": "{0}（共 {1} 次调用）",
  "Last failure, {0}: {1}": "上次失败（{0}）：{1}",
  "Budget": "预算",
  "Charged today": "今日已计费",
  "Daily limit": "每日上限",
  "Limit for each session": "每个会话的上限",

  // Steps
  "Step {0}": "第 {0} 步",
  "tool results: {0}": "工具结果：{0}",
  "effort: {0} → {1}": "推理强度：{0} → {1}",
  "Text changed: {0}": "文本改动：{0}",
  "section": "提示词片段",
  "the system prompt": "系统提示词",
  "message {0}": "消息 {0}",
  "Added to {0}": "添加到{0}",
  "Removed from {0}": "移除自{0}",
  "Withdrawn:": "已撤回：",
  "The session no longer stores this text.": "会话已不再保存这段文本。",

  // Cache misses
  "Cache miss.": "缓存未命中。",
  "The client made this change.": "这是客户端做出的改动。",
  "This follows from your change of a setting.": "原因是你更改了设置。",
  "A fallback route took over.": "请求转到了备用路由。",
  "The provider rejected the earlier form of the request.": "服务商拒绝了请求原来的形式。",
  "The message was first sent in:": "该消息首次发送于：",
  "The request went to another model or provider, which has no cache of this conversation.":
    "请求发往了另一个模型或服务商，那里没有此对话的缓存。",
  "The effort changed, and the provider caches each effort separately.":
    "推理强度变了，而服务商对每种强度分别缓存。",
  "The tool list changed, so everything after it was read again.": "工具列表变了，其后的内容都需要重新读取。",
  "The system prompt changed, so everything after it was read again.":
    "系统提示词变了，其后的内容都需要重新读取。",
  "Message {0} of the history changed, so everything after it was read again.":
    "历史记录中的消息 {0} 变了，其后的内容都需要重新读取。",
  "An earlier message changed, so everything after it was read again.":
    "较早的一条消息变了，其后的内容都需要重新读取。",
  "The request extended the last one, but the provider reported no cached tokens.":
    "请求延续了上一次请求，但服务商报告的缓存 Token 为 0。",

  // Capture
  "Start capture": "开始捕获",
  "Stop capture": "停止捕获",
  "Capture is on. Requests in memory: {0}. Stopping discards them.":
    "正在捕获，内存中有 {0} 个请求。停止后将全部丢弃。",
  "Capture keeps this session's next requests in memory, to compare them with what Gearbox sent.":
    "捕获会把此会话之后的请求保留在内存中，以便与 Gearbox 实际发送的内容对比。",
  "Capture needs the token, because it shows whole prompts.": "捕获会显示完整的提示词，因此需要令牌。",
  "The request was too large to capture.": "请求过大，未能捕获。",
  "Compare": "对比",
  "Download": "下载",
  "Client:": "客户端：",
  "Gearbox:": "Gearbox：",
  "No provider was called.": "没有调用服务商。",
  "The provider received the client's bytes unchanged.": "服务商收到的内容与客户端发送的完全一致。",
  "Differences between the client's request and the one sent: {0}": "客户端请求与实际发送的请求有 {0} 处差异",
  "Differences not shown: {0}": "另有 {0} 处差异未显示",
  "To explain the download, run:": "要分析下载的文件，请执行：",

  // Improvement runs
  "None is active.": "当前没有生效的指令。",
  "Start a run…": "开始一次运行…",
  "Spending cap (US$)": "费用上限（美元）",
  "The run makes billed model calls on route {0}. Its spending cap is {1}.":
    "此次运行会在路由 {0} 上产生计费的模型调用，费用上限为 {1}。",
  "Starting…": "正在启动…",
  "Start the run": "开始运行",
  "Cancel": "取消",
};

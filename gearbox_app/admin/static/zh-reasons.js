// Simplified Chinese translations of the server's reasons, keyed by code.
// `{name}` inserts the parameter unchanged; `{name|t}` translates it with zh.js.

export default {
  // Any stage
  "stage.installed": "已安装",
  "stage.failed": "出错：{error}",
  "stage.mode": "模式：{mode|t}",
  "stage.auxiliary_request": "生成标题等辅助请求不做修改",

  // The built-in stages
  "commands.enabled": "{names} 和 /gearbox",
  "commands.disabled": "已在配置中关闭",
  "sections.configured": "{names}",
  "sections.none": "未配置",
  "gear.off": "挡位已关闭",
  "gear.default_off": "会话换挡之前保持关闭",
  "gear.default": "默认为“{gear|t}”，除非会话换挡",
  "intent.strategy": "策略：{strategy|t}",
  "intent.neutral": "任务没有明显倾向",
  "intent.no_task": "还没有来自编程智能体的任务",
  "effort.inherited": "沿用客户端的设置",
  "effort.unknown_levels": "不知道此模型支持哪些等级",
  "effort.unknown_model": "不知道 {model} 支持哪些等级，请在模型能力中列出",
  "effort.unsupported": "模型不接受此参数",
  "effort.range": "默认“{default|t}”，范围从“{min|t}”到“{max|t}”（仅限已知等级的模型）",
  "effort.min_above_max": "最低强度（{min|t}）高于最高强度（{max|t}）",
  "vision.multimodal": "模型支持图片",
  "vision.enabled": "模式：{mode|t}；读取方式：{reader}",
  "vision.ocr_unavailable": "OCR 不可用：{error}",
  "learned.none": "还没有学到指令",
  "learned.no_match": "没有适用于此路由、模型和推理强度的指令",
  "learned.untested": "未在 {model}（推理强度：{effort|t}）上测试过",
  "learned.active": "适用于 {targets}",
  "learned.missing_key": "自动运行需要配置 upstream.api_key_env 或 upstream.api_key_file",
  "learned.start_failed": "自动运行无法启动：{error}",
  "plans.no_tools": "客户端没有提供工具",
  "plans.tool_unavailable": "此对话中没有 Gearbox 的 {tool} 工具",
  "plans.server_history": "历史记录由服务商保存",
  "plans.signed_thinking": "服务商只接受经它签名的思考内容",
  "plans.no_plan": "没有进行中的计划",
  "plans.predicted": "第 {step} 步仅做预测",
  "plans.returned": "交还给模型：{cause|t}",

  // Routes
  "route.invalid_key_file": "路由 {route} 无法使用其 api_key_file：{error}",
  "route.missing_key": "路由 {route} 的密钥来自 ${variable}，但 Gearbox 的环境中没有此变量",

  // Alerts
  "health.outage": "路由 {route} 出现故障",
  "health.failover": "路由 {route} 出现故障，请求正由备用路由 {fallback} 处理",
  "health.reader": "路由 {route} 无法读取图片",
  "health.key": "服务商拒绝了路由 {route} 的密钥 {key}",
  "health.budget": "路由 {route} 已用完今日预算",
  "health.stage": "路由 {route} 上的“{stage|t}”不可用",

  // The outcome of an improvement run
  "run.activated": "解决的测试任务一样多，且费用更低",
  "run.cancelled": "已被取消",
  "run.abandoned": "进程已结束，但没有结果",
  "run.unexpected_error": "发生意外错误",
  "run.no_proposal": "模型没有提出可用的指令",
  "run.worse_on_validation": "所有提议在验证任务上的表现都更差",
  "run.fewer_solved": "解决的测试任务更少",
  "run.pass_rate": "无法排除通过率下降",
  "run.unknown_cost": "服务商未报告用量，因此费用未知",
  "run.no_saving": "未能证明费用更低",

  // Saving settings
  "settings.not_editable": "只能在这里更改路由默认值和模型能力",
  "settings.field_not_editable": "不能在这里更改",
  "settings.field_modified": "在此期间被修改过",
  "settings.file_modified": "文件在此期间被修改过",
  "settings.read_only": "{file} 是只读文件",
  "settings.invalid_config": "请先修正配置文件：{error}",

  // Validation errors, by pydantic's error type
  "validation.greater_than_equal": "不能小于 {ge}",
  "validation.less_than_equal": "不能大于 {le}",
  "validation.int_parsing": "必须是整数",
};

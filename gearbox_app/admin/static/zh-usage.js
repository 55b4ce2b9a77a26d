// Simplified Chinese translations for the session list and the usage page.

export default {
  // Session list
  "Search sessions": "搜索会话",
  "Search titles, IDs and models": "搜索标题、ID 和模型",
  "Filter by route": "按路由筛选",
  "Filter by client": "按客户端筛选",
  "All routes": "全部路由",
  "All clients": "全部客户端",
  "Other clients": "其他客户端",
  "Sort order": "排序方式",
  "Newest": "最近活动",
  "Oldest": "最早活动",
  "Highest cost": "费用最高",
  "Most steps": "步数最多",
  "Update the list": "更新列表",
  "No session matches.": "没有匹配的会话。",
  "There are no sessions.": "没有会话。",
  "Subagents: {0}": "子代理：{0}",
  "Pages": "分页",
  "Page {0}": "第 {0} 页",
  "Previous page": "上一页",
  "Next page": "下一页",

  // Deletion
  "Delete": "删除",
  "Deleting…": "正在删除…",
  "Delete “{0}” and its subagents? This cannot be undone. Usage totals and budgets do not change.":
    "删除“{0}”及其子代理？此操作无法撤销。用量合计和预算不受影响。",
  "Gearbox did not respond, so the session may not be deleted.": "Gearbox 没有响应，会话可能尚未删除。",
  "Session not found": "未找到会话",
  "No session has the ID {0}. It may have been deleted.": "没有 ID 为 {0} 的会话。它可能已被删除。",
  "Show all sessions": "显示全部会话",

  // Usage
  "Today": "今天",
  "Yesterday": "昨天",
  "7 days": "近 7 天",
  "This month": "本月",
  "All time": "全部",
  "First day": "开始日期",
  "Last day": "结束日期",
  "Other periods and export": "其他时段和导出",
  "Export CSV": "导出 CSV",
  "Stopped": "已中止",
  "By model": "按模型",
  "By route": "按路由",
  "By client": "按客户端",
  "There were no requests in this period.": "此时段内没有请求。",
};

// Simplified Chinese translations for sign-in, the first-run guide and the route forms.

export default {
  // Sign-in
  "Sign in": "登录",
  "This Gearbox requires its token.": "此 Gearbox 需要令牌。",
  "Run this on the machine where Gearbox runs:": "在运行 Gearbox 的机器上执行：",
  "Or paste the token": "或粘贴令牌",
  "It is $GEARBOX_TOKEN, or else the content of the file “token” in the data directory.":
    "令牌是 $GEARBOX_TOKEN 的值；未设置时为数据目录中“token”文件的内容。",
  "The token is not correct.": "令牌不正确。",
};

export type { ViewportListeners, ViewportStatus } from "./viewport";
export { Viewport } from "./viewport";

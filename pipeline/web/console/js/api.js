// The inbox and memory pages' way to data.js.

export { get, post } from "./data.js";

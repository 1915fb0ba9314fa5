// What the Inbox and Memory pages both know of a robot's memory.

export const robotRoute = (robot) => `robots/${encodeURIComponent(robot)}`;

/** For `catch`: what doesn't exist is null. */
export const orNull = (error) => (error.code === "not_found" ? null : Promise.reject(error));

classdef Results < handle
    % Turns replies into matrices with a row for each frame, in which each output keeps its column.

    properties (SetAccess = private)
        OutputNames  % The name of each column of the decoded values.
    end

    properties (Access = private)
        OutputKeys  % The fields that jsondecode makes of OutputNames, which MATLAB may alter.
    end

    methods
        function self = Results(outputNames)
            % Start with a model's outputs, as its description lists them.
            self.OutputNames = reshape([{}; outputNames], 1, []);
            self.OutputKeys = self.OutputNames;
            if ~refh.isOctave()
                self.OutputKeys = matlab.lang.makeUniqueStrings(matlab.lang.makeValidName(self.OutputNames));
            end
        end

        function step = addTo(self, step, results, include)
            % Add a reply's results to a struct: each of the fields in include, and the alerts.
            if isstruct(results)  % They are in a cell array already if their keys differ.
                results = num2cell(results);
            end
            for name = include(:).'
                rows = cellfun(@(result) refh.Results.asRow(result.(name{1}), name{1}), ...
                    results, 'UniformOutput', false);
                step.(name{1}) = vertcat(rows{:});
            end
            for name = {'decoded', 'decoded_sd'}
                if isfield(step, name{1}) && ~isempty(step.(name{1}))
                    keys = fieldnames(results{1}.(name{1})).';
                    step.(name{1}) = self.inKeptOrder(step.(name{1}), keys);
                end
            end
            step.alerts = cellfun(@(result) refh.Results.alertsOf(result), results, 'UniformOutput', false);
            if isscalar(results)
                step.alerts = step.alerts{1};
            end
        end
    end

    methods (Access = private)
        function decoded = inKeptOrder(self, decoded, keys)
            % Move a reply's columns, which have these keys, to their places in OutputNames.
            if isequal(keys, self.OutputKeys)
                return
            end
            added = keys(~ismember(keys, self.OutputKeys));
            self.OutputKeys = [self.OutputKeys added];
            self.OutputNames = [self.OutputNames added];
            [~, places] = ismember(keys, self.OutputKeys);
            ordered = NaN(size(decoded, 1), numel(self.OutputKeys));
            ordered(:, places) = decoded;
            decoded = ordered;
        end
    end

    methods (Static, Access = private)
        function names = alertsOf(result)
            % Return the names of one frame's alerts, as a row of cells that may be empty.
            names = cell(1, 0);
            if isfield(result, 'alerts') && ~isempty(result.alerts)
                names = reshape(result.alerts, 1, []);
            end
        end

        function row = asRow(value, name)
            % Return one frame's value of a field as a row. A lost frame's surprise is NaN.
            if isstruct(value)
                numbers = struct2cell(value);
                numbers(cellfun(@isempty, numbers)) = {NaN};  % A category has no decoded_sd.
                value = cell2mat(numbers);
            end
            if isempty(value) && strcmp(name, 'surprise')
                value = NaN;
            end
            row = reshape(value, 1, []);
        end
    end
end

classdef RefhClient < handle
    % One stream of a refh service, for MATLAB and Octave. It needs their Java.
    %
    %   rig = RefhClient('rig-1', 'Url', 'http://127.0.0.1:8000');
    %   step = rig.observe(counts);   % 1 by N, or T by N; NaN is a missing count
    %   step.decoded                  % T by K, in the order of rig.OutputNames
    %
    % Options: Url, Model, ApiKey (default: REFH_API_KEY), BinS, ChannelIds, Include, RetryS.
    % Frames are numbered and retried, so none is applied twice. An error's identifier is
    % refh:CODE. After refh:unreachable, that call's frames count as lost unless they arrived.

    properties (SetAccess = private)
        OutputNames
        NextSeq
    end

    properties (Access = private)
        Options
        Path
        Incarnation
        OnGap
    end

    methods
        function self = RefhClient(stream, varargin)
            given = inputParser;
            given.addParameter('Url', 'http://127.0.0.1:8000');
            given.addParameter('Model', '');
            given.addParameter('ApiKey', getenv('REFH_API_KEY'));
            given.addParameter('BinS', []);
            given.addParameter('ChannelIds', {});
            given.addParameter('Include', {'decoded', 'filtered', 'prediction'});
            given.addParameter('RetryS', 30);
            given.parse(varargin{:});
            self.Options = given.Results;
            try
                javaObject('java.lang.Object');
            catch
                error('refh:no_java', 'RefhClient needs Java; for Debian''s Octave, install default-jre-headless');
            end
            self.Path = ['/streams/' RefhClient.escape(stream)];

            body = struct();
            if ~isempty(self.Options.Model), body.model = char(self.Options.Model); end
            if ~isempty(self.Options.BinS), body.bin_s = self.Options.BinS; end
            if ~isempty(self.Options.ChannelIds), body.channel_ids = cellstr(self.Options.ChannelIds); end
            opened = self.call('PUT', self.Path, jsonencode(body), min(self.Options.RetryS, 2));
            self.takeUp(opened);
        end

        function step = observe(self, counts)
            % Advance by each row of counts. Each field of the result has a row for each.
            if ~(isnumeric(counts) || islogical(counts)) || isempty(counts) || ~ismatrix(counts)
                error('refh:invalid_frame', 'expected numbers, with a row for each frame');
            end
            row = ['[' repmat('%.9g,', 1, size(counts, 2) - 1) '%.9g],'];
            frames = strrep(strrep(sprintf(row, double(counts).'), 'NaN', 'null'), 'Inf', 'Infinity');
            include = cellstr(self.Options.Include);
            body = sprintf('{"seq":%d,"incarnation":"%s","on_gap":"%s","include":%s,"frames":[%s]}', ...
                self.NextSeq, self.Incarnation, self.OnGap, jsonencode(include), frames(1:end - 1));
            before = {self.NextSeq, self.OnGap};
            % Right for an interruption too: the next frames follow these, arrived or not.
            self.NextSeq = self.NextSeq + size(counts, 1);
            self.OnGap = 'fill';
            try
                reply = self.call('POST', [self.Path '/observe'], body, self.Options.RetryS);
            catch failure
                if ~strcmp(failure.identifier, 'refh:unreachable')
                    self.NextSeq = before{1};
                    self.OnGap = before{2};
                end
                rethrow(failure);
            end
            self.OnGap = 'refuse';

            step = struct('seq', before{1}, 'missed', 0);
            if isfield(reply, 'missed'), step.missed = reply.missed; end
            for name = include(:).'
                rows = arrayfun(@(result) RefhClient.asRow(result.(name{1}), name{1}), ...
                    reply.results, 'UniformOutput', false);
                step.(name{1}) = vertcat(rows{:});
            end
        end

        function reset(self)
            % Start again from the first frame.
            self.takeUp(self.call('POST', [self.Path '/reset'], '{}', self.Options.RetryS));
        end

        function report = health(self)
            % drift, and the ids of the silent and the noisy channels.
            reply = self.call('GET', self.Path, '', self.Options.RetryS);
            report = reply.health;
        end

        function remove(self)
            % Delete the stream from the service.
            self.call('DELETE', self.Path, '', self.Options.RetryS);
        end
    end

    methods (Access = private)
        function takeUp(self, stream)
            self.Incarnation = stream.incarnation;
            self.NextSeq = stream.next_seq;
            self.OnGap = 'refuse';
            model = self.call('GET', ['/models/' RefhClient.escape(stream.model)], '', self.Options.RetryS);
            self.OutputNames = reshape([{}; model.output_names], 1, []);
        end

        function reply = call(self, method, path, body, patience)
            began = tic;
            wait = 0.01;
            while true
                try
                    [status, text] = self.exchange(method, path, body);
                catch failure
                    status = 503;
                    text = strtok(failure.message, char(10));
                end
                if ~any(status == [429 502 503 504]) || ~isempty(strfind(text, '"too_many_streams"'))
                    break
                elseif toc(began) > patience
                    error('refh:unreachable', 'no result from %s (%s); check that refh-serve runs there', ...
                        self.Options.Url, text);
                end
                pause(wait);
                wait = min(2 * wait, 0.5);
            end
            reply = [];
            if exist('OCTAVE_VERSION', 'builtin') && ~isempty(text)
                reply = jsondecode(text, 'makeValidName', false);  % Or two names could become one.
            elseif ~isempty(text)
                reply = jsondecode(text);
            end
            if status >= 400
                error(['refh:' reply.code], '%s', reply.detail);
            end
        end

        function [status, text] = exchange(self, method, path, body)
            url = javaObject('java.net.URL', [regexprep(char(self.Options.Url), '/$', '') path]);
            link = url.openConnection();
            link.setRequestMethod(method);
            link.setConnectTimeout(2000);
            link.setReadTimeout(10000 + round(numel(body) / 10));
            if ~isempty(self.Options.ApiKey)
                link.setRequestProperty('Authorization', ['Bearer ' char(self.Options.ApiKey)]);
            end
            if ~isempty(body)
                link.setRequestProperty('Content-Type', 'application/json');
                link.setDoOutput(true);
                writer = javaObject('java.io.OutputStreamWriter', link.getOutputStream(), 'UTF-8');
                writer.write(javaObject('java.lang.String', body));
                writer.close();
            end
            status = double(link.getResponseCode());
            if status < 400, source = link.getInputStream(); else, source = link.getErrorStream(); end
            scanner = javaObject('java.util.Scanner', source, 'UTF-8');
            scanner.useDelimiter('\A');
            text = '';
            if scanner.hasNext(), text = char(scanner.next()); end
            cutShort = ~isempty(scanner.ioException()) || (status == 200 && (isempty(text) || text(end) ~= '}'));
            scanner.close();
            if cutShort, error('the reply was cut short'); end
        end
    end

    methods (Static, Access = private)
        function text = escape(name)
            text = sprintf('%%%02X', unicode2native(char(name), 'UTF-8'));
        end

        function row = asRow(value, name)
            if isstruct(value), value = cell2mat(struct2cell(value)); end
            if isempty(value) && strcmp(name, 'surprise'), value = NaN; end
            row = reshape(value, 1, []);
        end
    end
end
